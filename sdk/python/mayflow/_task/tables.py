"""The side of a join that is broadcast."""

import os
from array import array
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from pickle import loads
from typing import Any
from zlib import crc32

from .._errors import Error
from . import context, keys, values
from .copies import data_copy
from .groups import Group
from .operators import Items, as_pair

KEYS_REMEMBERED = 1 << 16
NO_PAIR = 2**32 - 1


class Table:
    """Its pairs stay pickled, end to end. As objects in a dict they would take twenty times the room.

    Each bucket is a chain of the numbers of its pairs, in their order.
    """

    def __init__(self, pairs: Iterable[Any]) -> None:
        self._pickles = bytearray()
        self._starts = array("I", [0])
        self._hashes = array("I")
        for pair in map(as_pair, pairs):
            self._hashes.append(crc32(keys.encode(pair[0])))
            self._pickles += values.dumps(pair)[len(values.START) :]
            self._starts.append(len(self._pickles))
        self._firsts = array("I", [NO_PAIR]) * (len(self._hashes) // 2 + 1)
        self._nexts = array("I", [NO_PAIR]) * len(self._hashes)
        for number in reversed(range(len(self._hashes))):
            bucket = self._hashes[number] % len(self._firsts)
            self._nexts[number] = self._firsts[bucket]
            self._firsts[bucket] = number
        self.find = lru_cache(KEYS_REMEMBERED)(self._find)

    def pair(self, number: int) -> Any:
        """A new object each time."""
        return loads(self._pickles[self._starts[number] : self._starts[number + 1]])

    def _find(self, code: bytes) -> "array[int]":
        """The numbers of the pairs that have a key."""
        wanted = crc32(code)
        found = array("I")
        number = self._firsts[wanted % len(self._firsts)]
        while number != NO_PAIR:
            if self._hashes[number] == wanted and keys.encode(self.pair(number)[0]) == code:
                found.append(number)
            number = self._nexts[number]
        return found


def joined_with_table(pairs: Items, side_input: str, keeps_left: bool) -> Iterator[Any]:
    table = _load(side_input)
    for pair in pairs:
        if type(pair) is not tuple or len(pair) != 2:
            pair = as_pair(pair)
        key, left = pair
        matches = table.find(keys.encode(key))
        if len(matches) > 1 and type(left) is Group:
            left = left.unread()
        for number in matches:
            yield key, (left if len(matches) == 1 else data_copy(left), table.pair(number)[1])
        if keeps_left and not matches:
            yield key, (left, None)


def matched_with_table(pairs: Items, side_input: str, wants_match: bool) -> Iterator[Any]:
    table = _load(side_input)
    for pair in map(as_pair, pairs):
        if bool(table.find(keys.encode(pair[0]))) == wants_match:
            yield pair


@cache
def _load(side_input: str) -> Table:
    """Nothing can change it, so it serves all of the process's attempts that are given the same."""
    with context.between_records():
        try:
            return Table(values.side_input(os.path.join(context.current().broadcasts, side_input)))
        except (Error, ImportError, MemoryError):
            raise
        except Exception as error:
            # Otherwise it would pass for the fault of the record at hand, which could be set aside.
            raise Error(
                f"the side that is broadcast cannot be loaded: {error!r}. Check that its items unpickle"
            ) from None


def forget_tables() -> None:
    _load.cache_clear()
