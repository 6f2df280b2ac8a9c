"""A task's input, and what of it is at hand when a function raises."""

import binascii
import heapq
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, groupby, takewhile
from operator import itemgetter, length_hint
from pickle import loads
from typing import Any, Literal, NamedTuple

from . import batches, context, failures, operators, pieces, values
from .channel import Channel
from .copies import data_copy, lasting_copy
from .operators import Items, Operator

HOT_KEYS = 3
# A sample takes about this many of each block's items.
SAMPLED_PER_BLOCK = 8

# How an input's records hold its items. None if each is one; else they are pickled lists, in lines as Base64.
Packing = Literal["blocks", "blocks_of_files", "lines"] | None


class Branch(NamedTuple):
    """One input, and what is done to it before the shuffle."""

    packing: Packing
    operators: list[Operator]
    side: int
    # False if its items have been through a shuffle of the chain, unless they are for calls to a service.
    may_set_aside: bool
    # Whether its records are pieces.
    has_batches: bool


class Place(NamedTuple):
    """Where an item is in a map's input."""

    batch: int
    pickled_batch: bytes
    branch: Branch
    # The place in the batch of its block. None if the batch's own records are the items.
    block: int | None
    within: int
    item: Any
    file: str | None
    is_on_record: bool


class MapFeed:
    def __init__(self, channel: Channel, branches: list[Branch], sets_aside: bool, is_sample: bool) -> None:
        self._channel = channel
        self._branches = branches
        self._sets_aside = sets_aside
        self._is_sample = is_sample
        # How many places are held in each batch.
        self._held: Counter[int] = Counter()
        self.incoming = ((it, loads(it)) for it in channel.batches(lambda: min(self._held, default=None)))
        self.records = 0
        self.has_read_blocks = False
        self._batch = -1
        self._pickled_batch = b""
        self._branch = branches[0]
        self._block: int | None = None
        # The place in this list is found from the iterator, so following it costs nothing for each item.
        self._items: list[Any] = []
        self._cursor: Items = iter(self._items)
        self._revisited: Place | None = None
        # A batch's number and a block's, and its items as they came.
        self._untouched: tuple[object, list[Any]] = None, []

    def runs(self, first_input: int) -> Iterator[tuple[int, Items]]:
        """For each stretch of records from one input: its side of the shuffle, and what its operators make of them."""
        stretches = groupby(enumerate(self.incoming), lambda numbered: numbered[1][1][0])
        # An empty partition is one too.
        first = next(stretches, (first_input, iter(())))
        for number, lists in chain([first], stretches):
            branch = self._branch = self._branches[number]
            items: Items = chain.from_iterable(self._cursors(branch, lists))
            sets_aside = self._sets_aside and branch.may_set_aside
            guarded = list(takewhile(lambda it: it.is_per_item, branch.operators)) if sets_aside else []
            if guarded:
                items = self._without_bad(items, guarded)
            rest = branch.operators[len(guarded) :]
            yield branch.side, operators.run(self._with_guarded_batches(rest) if sets_aside else rest, items)

    def hold(self) -> Place | None:
        """The place of the record at hand, for an operator that reads on before it gives that one's results."""
        if place := self._place():
            self._held[place.batch] += 1
        return place

    @contextmanager
    def revisiting(self, place: Place | None) -> Iterator[None]:
        """Puts a record that was held at hand again, for the last time."""
        task = context.current()
        before = self._revisited, task.file, task.is_on_record
        self._revisited = place
        task.file, task.is_on_record = (place.file, place.is_on_record) if place else (None, False)
        # After an exception it stays at hand, for whoever reports that.
        yield
        self._revisited, task.file, task.is_on_record = before
        if place:
            self._held -= Counter([place.batch])

    def at_hand(self) -> dict[str, object]:
        place = self._place()
        if place is None or not place.is_on_record or not context.current().is_on_record:
            return {}
        if place.branch.has_batches:
            return {"record": [place.batch, 0], "subject": f"which starts a batch of {place.item[2]:,} rows"}
        record = [place.batch, place.within] if place.block is None else None
        return {"record": record, "subject": values.show(place.item)}

    def _place(self) -> Place | None:
        within = len(self._items) - length_hint(self._cursor) - 1
        if self._revisited or not self._items or within < 0:
            return self._revisited
        task = context.current()
        where = self._batch, self._pickled_batch, self._branch, self._block, within
        return Place(*where, self._items[within], task.file, task.is_on_record)

    def _cursors(self, branch: Branch, lists: Iterator[tuple[int, Any]]) -> Iterator[Items]:
        task = context.current()
        for self._batch, (self._pickled_batch, (_, file, like, records)) in lists:  # noqa: B020
            task.like = like or task.like
            task.file = file if branch.packing is None else None
            for self._block, items in self._lists(branch, records):  # noqa: B020
                self.records += len(items)
                self._items = items
                self._cursor = iter(items)
                yield self._cursor
                self._items = []

    def _lists(self, branch: Branch, records: list[Any]) -> Iterator[tuple[int | None, list[Any]]]:
        if branch.packing is None:
            yield None, records
            return
        self.has_read_blocks = True
        for place, block in enumerate(records):
            context.current().file, items = _unpacked(block, branch.packing)
            yield place, items[:: len(items) // SAMPLED_PER_BLOCK + 1] if self._is_sample else items

    def _without_bad(self, items: Items, guarded: list[Operator]) -> Items:
        """Nothing of a record goes on until all of it is known to be good."""
        records = ([item] for item in items)
        for is_call, run in groupby(guarded, lambda it: it.apply is operators.called):
            if not is_call:
                records = self._good_results(records, list(run))
                continue
            for operator in run:
                records = self._good_calls(records, *operator.arguments)
        return chain.from_iterable(records)

    def _good_results(self, records: Iterator[list[Any]], run: list[Operator]) -> Generator[list[Any], None, None]:
        if any(operator.apply is operators.flattened for operator in run):
            run = [*run, Operator(operators.copied, (lasting_copy,))]
        for items in records:
            try:
                results = list(operators.run(run, iter(items)))
            except Exception as error:
                if not failures.is_records_fault(error):
                    raise
                self._set_aside(error)
            else:
                if results:
                    yield results

    def _good_calls(self, records: Iterator[list[Any]], calls: operators.Calls) -> Generator[list[Any], None, None]:
        from .calls import outcomes

        for outcome in outcomes(records, calls):
            if isinstance(outcome, Exception):
                self._set_aside(outcome)
            else:
                yield outcome

    def _set_aside(self, error: Exception) -> None:
        place = self._place()
        assert place is not None, "only the operators straight after the input are guarded"
        item = self._as_given(place)
        is_record = place.block is None
        record = [place.batch, place.within if is_record else place.block]
        self._report_bad(error, record, None if is_record else values.show(item), (item, False))

    def _as_given(self, place: Place) -> Any:
        """The item as its source gave it, whatever a function has done to it since."""
        if self._untouched[0] != (place.batch, place.block):
            records = loads(place.pickled_batch)[3]
            items = records if place.block is None else _unpacked(records[place.block], place.branch.packing)[1]
            self._untouched = (place.batch, place.block), items
        item = self._untouched[1][place.within]
        of_source = takewhile(lambda it: it.apply in operators.OF_SOURCES, place.branch.operators)
        try:
            return next(operators.run(of_source, iter([data_copy(item)])))
        except Exception:
            # The source's own conversion is what has failed.
            return item

    def _with_guarded_batches(self, rest: list[Operator]) -> list[Operator]:
        """The first function of batches can set rows aside too, if each of those is still one record's."""
        place = int(bool(rest) and rest[0].apply is batches.as_batches)
        if place == len(rest) or rest[place].apply is not batches.by_batch:
            return rest
        guarded = rest[place]._replace(arguments=(*rest[place].arguments, self._set_row_aside))
        return [*rest[:place], guarded, *rest[place + 1 :]]

    def _set_row_aside(self, error: Exception, piece: pieces.Piece, place: int) -> None:
        batch = self._revisited.batch if self._revisited else self._batch
        if self._branch.has_batches:
            # It stays a batch, since it may be bad for having a value that Python cannot hold.
            self._report_bad(error, [batch, place], None, (pieces.converted([piece], "arrow"), True))
        else:
            _, [row] = pieces.converted([piece], "rows")
            self._report_bad(error, [batch, 0], values.show(row), (row, False))

    def _report_bad(
        self, error: Exception, record: Sequence[object], shown: str | None, kept: tuple[Any, bool]
    ) -> None:
        """`kept` is for `read_bad_records`: the item, and whether that is a piece."""
        item = binascii.b2a_base64(values.dumps(kept), newline=False).decode()
        self._channel.send_json(b"R", {**failures.describe(error), "record": record, "subject": shown, "item": item})


def _unpacked(block: bytes, packing: Packing) -> tuple[str | None, list[Any]]:
    """The file that its items are of, if it says, and those."""
    items = loads(binascii.a2b_base64(block) if packing == "lines" else block)
    return items.pop(0) if packing == "blocks_of_files" else None, items


class ReduceFeed:
    def __init__(self, channel: Channel) -> None:
        self.incoming = map(loads, channel.batches())
        # The first records of the group at hand. Each starts with its key.
        self._head: list[Any] = []
        # A heap of the largest groups' sizes and keys.
        self._hot = [(1, "")] * HOT_KEYS

    def values(self) -> Items:
        return chain.from_iterable(map(itemgetter(0), self.incoming))

    def groups(self) -> Iterator[tuple[list[Any], Iterator[list[Any]] | None]]:
        """Each group's first records and, if it goes on in the next batch, its others, which must all be read."""
        runs = self._runs()
        for self._head, goes_on in runs:  # noqa: B020
            if goes_on:
                yield self._head, self._rest(runs)
                continue
            if len(self._head) > self._hot[0][0]:
                self._note_size(len(self._head))
            yield self._head, None
        self._head = []

    def _runs(self) -> Iterator[tuple[list[Any], bool]]:
        for records, ends, last_goes_on in self.incoming:
            start = 0
            for end in ends:
                yield records[start:end], last_goes_on and end == len(records)
                start = end

    def _rest(self, runs: Iterator[tuple[list[Any], bool]]) -> Iterator[list[Any]]:
        size = len(self._head)
        goes_on = True
        while goes_on:
            run, goes_on = next(runs)
            size += len(run)
            yield run
        self._note_size(size)

    def _note_size(self, size: int) -> None:
        heapq.heappushpop(self._hot, (size, values.show(self._head[0][0])[:100]))

    def hot_keys(self) -> list[tuple[str, int]]:
        return [(key, size) for size, key in sorted(self._hot, reverse=True) if size > 1]

    def at_hand(self) -> dict[str, object]:
        task = context.current()
        return {"subject": values.show(self._head[0][0]) if self._head and task.is_on_record else task.subject}
