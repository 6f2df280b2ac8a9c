"""One key's values in a reduce. There may be more than fit in memory."""

import pickle
import tempfile
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

from . import context

# The share of a task's budget that the pickles of one group may take. Their objects take several times that.
SHARE_OF_BUDGET = 32


def room_for_group() -> int:
    return context.current().budget_bytes // SHARE_OF_BUDGET


class Spool:
    """Blocks of values that can be read again and again: the first in memory, and the rest on disk."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._lists: list[list[Any]] = []
        self._file: IO[bytes] | None = None

    def __bool__(self) -> bool:
        return bool(self._lists)

    def add(self, block: bytes, values: list[Any]) -> None:
        """`values` are what `block` holds."""
        if self._room > 0:
            self._room -= len(block)
            self._lists.append(values)
            return
        self._file = self._file or tempfile.TemporaryFile()
        self._file.write(block)

    def __iter__(self) -> Iterator[list[Any]]:
        return iter(self._lists) if self._file is None else chain(self._lists, _read(self._file))


def _read(file: IO[bytes]) -> Iterator[list[Any]]:
    end = file.seek(0, 2)
    file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)[-1]


class Group:
    """The iterator that `group_by_key` gives. Passed on unread, as by `collect`, it becomes a list."""

    __slots__ = ("_values",)

    def __init__(self, values: Iterator[Any]) -> None:
        self._values = values

    def __iter__(self) -> Iterator[Any]:
        return self._values

    def __next__(self) -> Any:
        return next(self._values)

    def __repr__(self) -> str:
        return "<values of a group>"

    def __reduce__(self) -> tuple[type, tuple[list[Any]]]:
        # Values are also pickled to be weighed, which must not use them up.
        rest = list(self._values)
        self._values = iter(rest)
        return list, (rest,)


class Rest:
    """The blocks of a large group that are yet to be read from the engine."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._kept = Spool(1)
        self.count = 0

    def __iter__(self) -> Iterator[list[Any]]:
        for block in self._blocks:
            yield self._load(block)
        yield from self._kept

    def keep(self) -> None:
        """Saves what is unread before the next group comes, since the group may have been kept for later."""
        for block in self._blocks:
            self._kept.add(block, self._load(block))

    def _load(self, block: bytes) -> list[Any]:
        values: list[Any] = pickle.loads(block)[-1]
        self.count += len(values)
        return values
