"""Both sides of each kind of shuffle. Between them, the engine sorts the records by their keys' bytes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import chain, cycle, islice, repeat
from operator import itemgetter
from typing import Any

from . import context, keys
from .collector import Collector, Record
from .copies import whole_copy
from .feeds import ReduceFeed
from .groups import Group, Rest, Spool
from .operators import Function, Items, as_pair
from .values import ATOMS, dumps

MISSING: Any = object()
LEFT, RIGHT = 0, 1
value_of = itemgetter(1)


class Shuffle(ABC):
    partitioner = "hash"

    @abstractmethod
    def map(self, items: Items, side: int, out: Collector) -> None:
        """`side` is the place, among the shuffle's inputs, of the one that `items` are from."""

    @abstractmethod
    def reduce(self, feed: ReduceFeed) -> Items: ...


class Fold(Shuffle):
    """Each map folds what it can in a dict first."""

    def __init__(self, function: Function, start: "tuple[Any, Function] | None" = None) -> None:
        """`start` has a zero and what adds a value to that, if totals are not of the values' own kind."""
        self.function = function
        self.start = start

    def map(self, items: Items, side: int, out: Collector) -> None:
        has_zero = self.start is not None
        zero, function = self.start or (None, self.function)
        totals: dict[Any, Any] = {}
        scale = Scale()
        unweighed = scale.stride
        for pair in items:
            if type(pair) is not tuple or len(pair) != 2:
                pair = as_pair(pair)
            key, value = pair
            if type(value) not in ATOMS:
                # The merge may keep it or change it, and so may whatever made it.
                value = whole_copy(value)
            try:
                total = totals.get(key, MISSING)
            except TypeError:
                # It cannot be hashed, and encoding it gives the better message.
                keys.encode(key)
                raise
            if total is not MISSING:
                totals[key] = function(total, value)
            elif type(key) in ATOMS or keys.is_faithful(key):
                totals[key] = function(whole_copy(zero), value) if has_zero else value
            elif (total := totals.get(coded := Coded(key), MISSING)) is not MISSING:
                totals[coded] = function(total, value)
            else:
                totals[coded] = function(whole_copy(zero), value) if has_zero else value
            unweighed -= 1
            if not unweighed:
                if scale.is_full((key, value, zero) if has_zero else (key, value)):
                    self._flush(totals, out)
                unweighed = scale.stride
        self._flush(totals, out)

    @staticmethod
    def _flush(totals: dict[Any, Any], out: Collector) -> None:
        with context.between_records():
            pairs = (pair if type(pair[0]) is not Coded else (pair[0].key, pair[1]) for pair in totals.items())
            out.add_all((pair[0], None, pair if type(pair[1]) in ATOMS else dumps(pair)) for pair in pairs)
        totals.clear()

    def reduce(self, feed: ReduceFeed) -> Items:
        function = self.function
        for head, rest in feed.groups():
            pairs = iter(head) if rest is None else chain(head, chain.from_iterable(rest))
            key, total = next(pairs)
            for _, value in pairs:
                total = function(total, value)
            yield key, total


class Coded:
    """Stands in a dict for a key that Python would take for another."""

    __slots__ = ("_code", "key")

    def __init__(self, key: object) -> None:
        self.key = key
        self._code = keys.encode(key)

    def __hash__(self) -> int:
        return hash(self._code)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Coded) and self._code == other._code


class Scale:
    """Judges the memory that a fold's dict may take, by weighing a pair now and then."""

    # What Python's objects take, roughly: this much for each pair, and this many times the size of its pickle.
    PAIR_BYTES = 100
    EXPANSION = 3
    LONGEST_STRIDE = 256

    def __init__(self) -> None:
        # The engine's sort buffer has the whole budget beside this.
        self._budget = context.current().budget_bytes // 2
        self._weight = 0
        self.stride = 1

    def is_full(self, last: object) -> bool:
        """Takes the last of `stride` more pairs. Once it has said yes, it starts again from nothing."""
        weight = self.PAIR_BYTES + self.EXPANSION * len(dumps(last))
        self._weight += self.stride * weight
        self.stride = max(1, min(2 * self.stride, self.LONGEST_STRIDE, self._budget // 64 // weight))
        if self._weight < self._budget:
            return False
        self._weight = 0
        return True


class GroupByKey(Shuffle):
    def __init__(self, sort_by: Function | None) -> None:
        self.sort_by = sort_by

    def map(self, items: Items, side: int, out: Collector) -> None:
        out.add_all(self._records(items), has_order=self.sort_by is not None)

    def _records(self, pairs: Items) -> Iterator[Record]:
        sort_by = self.sort_by
        for pair in pairs:
            if type(pair) is not tuple or len(pair) != 2:
                pair = as_pair(pair)
            key, value = pair
            yield key, None if sort_by is None else sort_by(value), pair if type(value) in ATOMS else dumps(pair)

    def reduce(self, feed: ReduceFeed) -> Items:
        for head, runs in feed.groups():
            if runs is None:
                yield head[0][0], Group(map(value_of, head), True)
                continue
            rest = Rest(runs)
            yield head[0][0], Group(map(value_of, chain(head, chain.from_iterable(rest))), False)
            rest.keep()


class Join(Shuffle):
    """Each key's right side comes first, and is kept while its left side streams past."""

    def __init__(self, keeps_left: bool, keeps_right: bool) -> None:
        self.keeps_left = keeps_left
        self.keeps_right = keeps_right

    def map(self, items: Items, side: int, out: Collector) -> None:
        out.add_all(self._records(items, side), has_order=True)

    @staticmethod
    def _records(pairs: Items, side: int) -> Iterator[Record]:
        for key, value in map(as_pair, pairs):
            payload = key, value, side
            yield key, RIGHT - side, payload if type(value) in ATOMS else dumps(payload)

    def reduce(self, feed: ReduceFeed) -> Items:
        no_match = [[None]] if self.keeps_left else []
        for head, rest in feed.groups():
            right_side = Spool()
            for run in chain([head], rest or ()):
                if run_of_rights := [value for _, value, side in run if side == RIGHT]:
                    right_side.add(run_of_rights)
                lefts = run[len(run_of_rights) :]
                is_one_to_one = rest is None and len(run) <= 2 and len(lefts) == 1
                for rights in (right_side or no_match) if lefts else ():
                    for key, left, _ in lefts:
                        for right in rights:
                            # A function may change what it is given, which the next match must not see.
                            yield key, (left, right) if is_one_to_one else (whole_copy(left), whole_copy(right))
            if self.keeps_right and not lefts:
                for right in chain.from_iterable(right_side):
                    yield head[0][0], (None, right)


class SemiJoin(Join):
    """The left side's pairs that have a match, or those that have none."""

    def __init__(self, wants_match: bool) -> None:
        self.wants_match = wants_match

    def reduce(self, feed: ReduceFeed) -> Items:
        for head, rest in feed.groups():
            is_wanted = (head[0][2] == RIGHT) == self.wants_match
            for key, value, side in chain(head, chain.from_iterable(rest or ())):
                if is_wanted and side == LEFT:
                    yield key, value


class Cogroup(Shuffle):
    def map(self, items: Items, side: int, out: Collector) -> None:
        records = ((key, value, side) for key, value in map(as_pair, items))
        out.add_all((it[0], None, it if type(it[1]) in ATOMS else dumps(it)) for it in records)

    def reduce(self, feed: ReduceFeed) -> Items:
        for head, rest in feed.groups():
            lists: tuple[list[Any], list[Any]] = [], []
            for _, value, side in chain(head, chain.from_iterable(rest or ())):
                lists[side].append(value)
            yield head[0][0], lists


class Sort(Shuffle):
    """Of pairs of a key and a pickled item. It runs no function, since its input is read twice: first for a sample."""

    partitioner = "range"

    def __init__(self, is_ascending: bool) -> None:
        self.is_ascending = is_ascending

    def map(self, items: Items, side: int, out: Collector) -> None:
        out.add_all(((key, None, pickled) for key, pickled in items), is_descending=not self.is_ascending)

    def reduce(self, feed: ReduceFeed) -> Items:
        return feed.values()


class ByColumns(Shuffle):
    """Of batches. The engine hashes their keys and chooses their partitions, so nothing is done here for each row."""

    def __init__(self, keys: list[list[str]], reading: object) -> None:
        """`keys` has the columns of each side's. `reading` is "streamed", "whole", or how groups are sorted."""
        self.keys = keys
        self.reading = reading

    def map(self, items: Items, side: int, out: Collector) -> None:
        out.add_pieces(items, side)

    def reduce(self, feed: ReduceFeed) -> Items:
        if self.reading == "streamed":
            return feed.values()
        return self._partitions(feed) if self.reading == "whole" else ((it, ends) for [it], ends, _ in feed.incoming)

    def _partitions(self, feed: ReduceFeed) -> Items:
        sides: list[list[object]] = [[] for _ in self.keys]
        for pieces, side, _ in feed.incoming:
            if pieces:
                sides[side[0]] += pieces
            else:
                yield sides
                sides = [[] for _ in self.keys]


class Repartition(Shuffle):
    """Deals the items out in turn. Each map starts at another reduce, so that those with few items spread them too."""

    partitioner = "number"

    def map(self, items: Items, side: int, out: Collector) -> None:
        task = context.current()
        numbers = islice(cycle(map(str, range(task.reduces))), (task.partition + out.records) % task.reduces, None)
        out.add_all(zip(numbers, repeat(None), map(dumps, items)))

    def reduce(self, feed: ReduceFeed) -> Items:
        return feed.values()
