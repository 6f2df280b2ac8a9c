"""A task's input, and what of it is at hand when a function raises."""

import binascii
import heapq
from collections.abc import Iterator
from itertools import chain, groupby, takewhile
from operator import itemgetter, length_hint
from pickle import loads
from typing import Any

from . import context, failures, operators, values
from .channel import Channel
from .operators import Items
from .program import Branch

HOT_KEYS = 3
# A sample takes about this many of each block's items.
SAMPLED_PER_BLOCK = 8


class MapFeed:
    def __init__(self, channel: Channel, branches: list[Branch], sets_aside: bool, is_sample: bool) -> None:
        self._channel = channel
        self._branches = branches
        self._sets_aside = sets_aside
        self._is_sample = is_sample
        self.incoming = channel.batches()
        self.records = 0
        self._batch = -1
        # The place in the batch of the block at hand. None if the batch's own records are the items.
        self._block: int | None = None
        # The place in this list is found from the iterator, so following it costs nothing for each item.
        self._items: list[Any] = []
        self._cursor: Items = iter(self._items)

    def runs(self) -> Iterator[tuple[int, Items]]:
        """For each stretch of records from one input: its side of the shuffle, and what its operators make of them."""
        for number, batches in groupby(enumerate(self.incoming), lambda numbered: numbered[1][0]):
            branch = self._branches[number]
            items: Items = chain.from_iterable(self._cursors(branch, batches))
            guarded = list(takewhile(lambda it: it.is_per_item, branch.operators)) if self._sets_aside else []
            if guarded:
                items = self._without_bad(items, guarded)
            yield branch.side, operators.run(branch.operators[len(guarded) :], items)

    def _cursors(self, branch: Branch, batches: Iterator[tuple[int, Any]]) -> Iterator[Items]:
        task = context.current()
        for number, (_, file, records) in batches:
            self._batch = number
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
        for place, block in enumerate(records):
            items = loads(binascii.a2b_base64(block) if branch.packing == "lines" else block)
            yield place, items[:: len(items) // SAMPLED_PER_BLOCK + 1] if self._is_sample else items

    def _without_bad(self, items: Items, guarded: list[operators.Operator]) -> Items:
        for item in items:
            try:
                # Nothing of a record may go on until all of it is known to be good.
                results = list(operators.run(guarded, iter([item])))
            except Exception as error:
                if not failures.is_records_fault(error):
                    raise
                failure = failures.describe(error)
                place = self._place() if self._block is None else self._block
                shown = None if self._block is None else values.show(item)
                self._channel.send_json(b"R", {**failure, "record": [self._batch, place], "subject": shown})
            else:
                yield from results

    def _place(self) -> int:
        return len(self._items) - length_hint(self._cursor) - 1

    def at_hand(self) -> dict[str, object]:
        if not self._items or self._place() < 0 or not context.current().is_on_record:
            return {}
        record = [self._batch, self._place()] if self._block is None else None
        return {"record": record, "subject": values.show(self._items[self._place()])}


class ReduceFeed:
    _NO_KEY = object()

    def __init__(self, channel: Channel) -> None:
        self.incoming = channel.batches()
        self.key: object = self._NO_KEY
        self.records = 0
        # A heap of the largest groups' sizes and keys.
        self._hot = [(1, "")] * HOT_KEYS

    def batches(self) -> Iterator[list[bytes]]:
        return map(itemgetter(0), self.incoming)

    def groups(self) -> Iterator[Iterator[bytes]]:
        numbered = chain.from_iterable(zip(*batch, strict=True) for batch in self.incoming)
        for _, group in groupby(numbered, itemgetter(1)):
            yield map(itemgetter(0), group)
        self.key = self._NO_KEY

    def count(self, records: int) -> None:
        """Notes the size of the group at hand."""
        self.records += records
        if records > self._hot[0][0]:
            heapq.heapreplace(self._hot, (records, str(self.key)[:100]))

    def hot_keys(self) -> list[tuple[str, int]]:
        return [(key, records) for records, key in sorted(self._hot, reverse=True) if records > 1]

    def at_hand(self) -> dict[str, object]:
        if self.key is self._NO_KEY or not context.current().is_on_record:
            return {}
        return {"subject": values.show(self.key)}
