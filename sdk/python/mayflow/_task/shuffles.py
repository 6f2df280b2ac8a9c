"""Both sides of each kind of shuffle. Between them, the engine sorts the pairs by their keys' bytes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import chain
from pickle import loads
from typing import TYPE_CHECKING, Any

from . import context, keys, values
from .collector import Collector, Scale
from .groups import Group, Rest, Spool, room_for_group
from .operators import Function, Items, check_pair

if TYPE_CHECKING:
    from .feeds import ReduceFeed

MISSING: Any = object()
# A join's right side comes first, so that its left side can stream.
LEFT, RIGHT = 0, 1
ORDER_OF_SIDE = {LEFT: b"\x01", RIGHT: b"\x00"}


class Shuffle(ABC):
    partitioner = "hash"

    @abstractmethod
    def map(self, items: Items, side: int, out: Collector) -> None:
        """`side` is the place, among the shuffle's inputs, of the one that `items` are from."""

    @abstractmethod
    def reduce(self, feed: "ReduceFeed") -> Items: ...


class Fold(Shuffle):
    def __init__(self, function: Function) -> None:
        self.function = function

    def map(self, items: Items, side: int, out: Collector) -> None:
        function = self.function
        totals: dict[Any, Any] = {}
        codes: list[bytes] = []
        scale = Scale()
        unweighed = scale.stride
        for pair in items:
            if type(pair) is not tuple or len(pair) != 2:
                check_pair(pair)
            key, value = pair
            try:
                total = totals.get(key, MISSING)
            except TypeError:
                # It cannot be hashed, and encoding it gives the better message.
                total = MISSING
            if total is MISSING:
                codes.append(keys.encode(key))
                totals[key] = value
            else:
                totals[key] = function(total, value)
            unweighed -= 1
            if not unweighed:
                if scale.is_full(pair):
                    self._flush(totals, codes, out)
                unweighed = scale.stride
        self._flush(totals, codes, out)

    @staticmethod
    def _flush(totals: dict[Any, Any], codes: list[bytes], out: Collector) -> None:
        with context.between_records():
            for code, pair in zip(codes, totals.items(), strict=True):
                out.add(code, b"", values.dumps(pair))
        totals.clear()
        codes.clear()

    def reduce(self, feed: "ReduceFeed") -> Items:
        for blocks in feed.groups():
            key, total = loads(next(blocks))
            feed.key = key
            count = 1
            for block in blocks:
                total = self.function(total, loads(block)[1])
                count += 1
            feed.count(count)
            yield key, total


def _gather(pairs: Items, side: int, order: bytes, out: Collector) -> None:
    """Sends each key's values in blocks, which costs far less than sending each by itself."""
    lists: dict[Any, list[Any]] = {}
    codes: list[bytes] = []

    def flush() -> None:
        with context.between_records():
            for code, (key, gathered) in zip(codes, lists.items(), strict=True):
                for block, count in values.blocks((key, side), gathered):
                    out.add(code, order, block, count)
        lists.clear()
        codes.clear()

    scale = Scale()
    unweighed = scale.stride
    for pair in pairs:
        if type(pair) is not tuple or len(pair) != 2:
            check_pair(pair)
        key, value = pair
        try:
            gathered = lists.get(key)
        except TypeError:
            gathered = None
        if gathered is None:
            codes.append(keys.encode(key))
            lists[key] = [value]
        else:
            gathered.append(value)
        unweighed -= 1
        if not unweighed:
            if scale.is_full(pair):
                flush()
            unweighed = scale.stride
    flush()


class GroupByKey(Shuffle):
    def __init__(self, sort_by: Function | None) -> None:
        self.sort_by = sort_by

    def map(self, items: Items, side: int, out: Collector) -> None:
        if self.sort_by is None:
            _gather(items, side, b"", out)
            return
        for pair in items:
            if type(pair) is not tuple or len(pair) != 2:
                check_pair(pair)
            key, value = pair
            out.add(keys.encode(key), keys.encode(self.sort_by(value)), values.dumps((key, side, [value])))

    def reduce(self, feed: "ReduceFeed") -> Items:
        room = room_for_group()
        for blocks in feed.groups():
            block = next(blocks)
            key, _, head = loads(block)
            feed.key = key
            size = len(block)
            for block in blocks:
                head += loads(block)[-1]
                size += len(block)
                if size > room:
                    break
            else:
                feed.count(len(head))
                yield key, Group(iter(head))
                continue
            rest = Rest(blocks)
            yield key, Group(chain(head, chain.from_iterable(rest)))
            rest.keep()
            feed.count(len(head) + rest.count)


class Join(Shuffle):
    def __init__(self, keeps_left: bool, keeps_right: bool) -> None:
        self.keeps_left = keeps_left
        self.keeps_right = keeps_right

    def map(self, items: Items, side: int, out: Collector) -> None:
        _gather(items, side, ORDER_OF_SIDE[side], out)

    def reduce(self, feed: "ReduceFeed") -> Items:
        room = room_for_group()
        no_match = [[None]] if self.keeps_left else []
        for blocks in feed.groups():
            right_side = Spool(room)
            count = 0
            for block in blocks:
                key, side, listed = loads(block)
                feed.key = key
                count += len(listed)
                if side == RIGHT:
                    right_side.add(block, listed)
                    continue
                for rights in right_side or no_match:
                    for left in listed:
                        for right in rights:
                            yield key, (left, right)
            if side == RIGHT and self.keeps_right:
                for right in chain.from_iterable(right_side):
                    yield key, (None, right)
            feed.count(count)


class Sort(Shuffle):
    partitioner = "range"

    def __init__(self, key_of: Function, is_ascending: bool) -> None:
        self.key_of = key_of
        self.is_ascending = is_ascending

    def map(self, items: Items, side: int, out: Collector) -> None:
        for item in items:
            code = keys.encode(self.key_of(item))
            out.add(code if self.is_ascending else keys.invert(code), b"", values.dumps(item))

    def reduce(self, feed: "ReduceFeed") -> Items:
        for blocks in feed.batches():
            feed.records += len(blocks)
            yield from map(loads, blocks)


class Repartition(Shuffle):
    """Deals the items out in turn."""

    partitioner = "number"

    def map(self, items: Items, side: int, out: Collector) -> None:
        task = context.current()
        dealt = task.partition
        for hand in _hands(items):
            with context.between_records():
                for place in range(min(task.reduces, len(hand))):
                    number = ((dealt + place) % task.reduces).to_bytes(4, "big")
                    for block, count in values.blocks(None, hand[place :: task.reduces]):
                        out.add(number, b"", block, count)
            dealt += len(hand)

    def reduce(self, feed: "ReduceFeed") -> Items:
        for block in chain.from_iterable(feed.batches()):
            items = loads(block)
            feed.records += len(items)
            yield from items


def _hands(items: Items) -> Iterator[list[Any]]:
    scale = Scale()
    unweighed = scale.stride
    hand = []
    for item in items:
        hand.append(item)
        unweighed -= 1
        if not unweighed:
            if scale.is_full(item):
                yield hand
                hand = []
            unweighed = scale.stride
    yield hand
