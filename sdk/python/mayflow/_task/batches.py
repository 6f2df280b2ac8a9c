"""The operators of batches. Each takes or gives an iterator of pieces."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

from .._errors import Error
from . import context, failures, pieces, values
from .operators import Function, Items
from .pieces import Piece

Pieces = Iterator[Piece]
# Takes an exception, the piece that has only its row, and that row's place in the piece that it came in.
SetAside = Callable[[Exception, Piece, int], None]

# About the most that is gathered of rows, as pickles.
ROWS_BYTES = 32 << 20
# So many rows are made objects at once.
ROWS_AT_ONCE = 8192


def as_batches(rows: Items, types: object, size: int) -> Pieces:
    """`types` is the engine's. "like" stands for those that the rows last had as batches."""
    from .cells import Writer

    task = context.current()
    writer = Writer()
    count = 0
    has_given = False

    def piece() -> Piece:
        chosen = types if types != "like" else {"like": task.like} if task.like else "inferred"
        return {"form": "rows", "types": chosen}, writer.take(), count

    for row in rows:
        writer.add(row)
        count += 1
        if count == size or writer.size() > ROWS_BYTES:
            with context.between_records():
                yield piece()
            count, has_given = 0, True
    if count or not has_given:
        with context.between_records():
            yield piece()


def as_rows(batches: Pieces) -> Items:
    task = context.current()
    for piece in batches:
        for part in _cut(piece, ROWS_AT_ONCE):
            task.like, rows = pieces.converted([part], "rows")
            yield from rows


def selected(batches: Pieces, columns: list[str]) -> Pieces:
    for piece in batches:
        yield pieces.with_columns(piece, columns)


def limited(batches: Pieces, count: int) -> Pieces:
    for piece in batches:
        yield pieces.sliced(piece, 0, count)
        count -= piece[2]
        if count <= 0:
            return


def by_batch(batches: Pieces, function: Function, size: int, format: str, set_aside: SetAside | None = None) -> Pieces:
    call = _Call("map_batches", function, format)
    empty = None
    has_called = False
    for piece in batches:
        if not piece[2]:
            empty = empty or piece
            continue
        has_called = True
        for part in _cut(piece, size):
            yield from _without_bad(call, part, 0, set_aside) if set_aside else call(call.format.batch(part))
    if empty and not has_called:
        yield from call.for_columns(call.format.batch, empty)


def by_group(chunks: Iterator[tuple[Piece, list[int]]], function: Function, key: list[str], format: str) -> Pieces:
    """Each chunk has whole groups, and where they end."""
    task = context.current()
    call = _Call("map_groups", function, format)
    for piece, ends in chunks:
        if not ends:
            yield from call.for_columns(lambda empty: call.format.table([empty]), piece)
            continue
        table = call.format.table([piece])
        start = 0
        for end in ends:
            try:
                yield from call(call.format.slice(table, start, end))
            except Exception:
                _, [row] = pieces.converted([pieces.with_columns(pieces.sliced(piece, start, 1), key)], "rows")
                task.subject = values.show(row)
                raise
            start = end


def zipped(partitions: Iterator[list[list[Piece]]], function: Function, format: str, sides: list[str | None]) -> Pieces:
    """Each of `sides` is the name of what is broadcast, or None for the next of the partition's own."""
    call = _Call("zip_partitions", function, format)
    for partition in partitions:
        with context.between_records():
            # Taken out of the list, so that each is held only in the function's format.
            tables = [call.format.table(partition.pop(0) if name is None else _broadcast(name)) for name in sides]
            yield from call(*tables)
            del tables


def whole(batches: Pieces, may_cut: bool) -> Iterator[list[list[Piece]]]:
    """A task's batches as one partition or, if they are only a split of some files, as several that each fit."""
    task = context.current()
    held: list[Piece] = []
    size = 0
    for piece in batches:
        if may_cut and held and size + len(piece[1]) > task.partition_bytes:
            yield [held]
            held, size = [], 0
        held.append(piece)
        size += len(piece[1])
        if size > task.room_bytes:
            raise Error(
                f"a partition for zip_partitions has more than {task.room_bytes >> 20} MiB, which is all that a task "
                "can hold in a quarter of its slot. Give it `repartition(by=...)`, or more partitions"
            )
    yield [held]


def once(_: Items) -> Iterator[list[list[Piece]]]:
    yield []


@cache
def _broadcast(name: str) -> list[Piece]:
    """It serves all of the process's attempts that are given the same."""
    return list(values.side_input(os.path.join(context.current().broadcasts, name)))


def forget_broadcasts() -> None:
    from .tables import forget_tables

    _broadcast.cache_clear()
    forget_tables()


class _Call:
    def __init__(self, operator: str, function: Function, format: str) -> None:
        # Most tasks have no batches, and should not pay for the import.
        from . import frames

        self.format = frames.FORMATS[format]()
        self._function = function
        self._results = frames.Results(operator, self.format)

    def __call__(self, *tables: object) -> Pieces:
        return self._results.of(self._function(*tables))

    def for_columns(self, convert: Callable[[Piece], Any], empty: Piece) -> Iterable[Piece]:
        """Asks only for a result's columns, in a task that has no rows. Later stages may know them from no other."""
        if not pieces.converted([empty], "arrays")[1]:
            return []
        counters = dict(context.current().counters)
        try:
            return [pieces.sliced(piece, 0, 0) for piece in self(convert(empty))]
        except Exception as error:
            # A function is promised rows, so one that cannot do without them has made no mistake.
            if not failures.is_records_fault(error):
                raise
            return []
        finally:
            context.current().counters = counters


def _cut(piece: Piece, size: int) -> Iterator[Piece]:
    """Halves it until each part is small, so that no byte is converted more than a few times."""
    rows = piece[2]
    if rows <= size:
        yield piece
        return
    middle = (rows // size + 1) // 2 * size
    for first, count in ((0, middle), (middle, rows - middle)):
        yield from _cut(pieces.converted([pieces.sliced(piece, first, count)], "arrow"), size)


def _without_bad(call: _Call, piece: Piece, first: int, set_aside: SetAside) -> Pieces:
    """Calls the function on each half of a batch that it fails on, until it has found the rows that are at fault."""
    task = context.current()
    counters = dict(task.counters)
    rows = piece[2]
    try:
        # Nothing of a batch may go on until all of it is known to be good.
        results = list(call(call.format.batch(piece)))
    except Exception as error:
        if not failures.is_records_fault(error):
            raise
        if rows == 1:
            set_aside(error, piece, first)
            return
        task.counters = counters
    else:
        yield from results
        return
    for start, count in ((0, rows // 2), (rows // 2, rows - rows // 2)):
        half = pieces.converted([pieces.sliced(piece, start, count)], "arrow")
        yield from _without_bad(call, half, first + start, set_aside)
