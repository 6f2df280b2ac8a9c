"""One key's values in a reduce. There may be more than fit in memory."""

import pickle
import tempfile
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

from .values import dumps

# Each is at most one batch from the engine.
LISTS_IN_MEMORY = 4


class Spool:
    """Lists that can be read again and again: the first few in memory, and the rest on disk."""

    def __init__(self) -> None:
        self._lists: list[list[Any]] = []
        self._file: IO[bytes] | None = None

    def __bool__(self) -> bool:
        return bool(self._lists)

    def add(self, values: list[Any]) -> None:
        if len(self._lists) < LISTS_IN_MEMORY:
            self._lists.append(values)
            return
        self._file = self._file or tempfile.TemporaryFile()
        self._file.write(dumps(values))

    def __iter__(self) -> Iterator[list[Any]]:
        return iter(self._lists) if self._file is None else chain(self._lists, _read(self._file))


def _read(file: IO[bytes]) -> Iterator[list[Any]]:
    end = file.seek(0, 2)
    file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)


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
    """The part of a group that is yet to come from the engine."""

    def __init__(self, runs: Iterator[list[Any]]) -> None:
        self._runs = runs
        self._kept = Spool()

    def __iter__(self) -> Iterator[list[Any]]:
        # Not `yield from`, which would close the runs when this is dropped.
        for run in self._runs:  # noqa: UP028
            yield run
        yield from self._kept

    def keep(self) -> None:
        """Saves what is unread before the next group comes, since this one may have been kept for later."""
        for run in self._runs:
            self._kept.add(run)
