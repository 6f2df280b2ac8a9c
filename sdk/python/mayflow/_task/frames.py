"""The forms in which a function gets a batch, and may return one. A library is imported only for its own."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from .._errors import Error
from . import cells, pieces, values
from .pieces import Piece

# A larger result is passed on in several pieces.
PIECE_BYTES = 8 << 20
_PLAIN_COLUMNS = frozenset(["list", "ndarray"])


class Format(ABC):
    def __init__(self) -> None:
        # The columns whose types this format has lost, in the engine's text, for each table that had any.
        self.lost_types: dict[str, None] = {}

    @abstractmethod
    def table(self, parts: Sequence[Piece]) -> Any:
        """All of their rows."""

    def batch(self, piece: Piece) -> Any:
        return self.table([piece])

    def slice(self, table: Any, start: int, end: int) -> Any:
        return table.slice(start, end - start)


class Arrow(Format):
    def table(self, parts: Sequence[Piece]) -> Any:
        pyarrow = import_module("pyarrow")
        return pyarrow.concat_tables(pyarrow.ipc.open_stream(stream).read_all() for stream in pieces.streams_of(parts))

    def batch(self, piece: Piece) -> Any:
        _, stream, _ = piece
        reader = None if piece[0] else import_module("pyarrow").ipc.open_stream(stream)
        if reader is None or len(batches := list(reader)) != 1:
            return self.batch(pieces.converted([piece], "arrow"))
        return batches[0]


class Polars(Format):
    def table(self, parts: Sequence[Piece]) -> Any:
        polars = import_module("polars")
        return polars.concat([polars.read_ipc_stream(stream) for stream in pieces.streams_of(parts)], rechunk=False)


class Pandas(Format):
    def table(self, parts: Sequence[Piece]) -> Any:
        pandas, types = import_module("pandas"), import_module("pyarrow").types
        table = Arrow().table(parts)
        # As Python's objects, these would come back with other types, or with none.
        kept = types.is_decimal, types.is_date, types.is_time, types.is_nested, types.is_binary
        frame = table.to_pandas(
            integer_object_nulls=True,
            types_mapper=lambda kind: pandas.ArrowDtype(kind) if any(is_kept(kind) for is_kept in kept) else None,
        )
        for name, column in zip(table.column_names, table.columns, strict=True):
            # By default they would become floats, which round a large ID.
            if types.is_integer(column.type) and column.null_count:
                frame[name] = pandas.array(frame[name], str(column.type).replace("u", "U").replace("int", "Int"))
            elif types.is_boolean(column.type) and column.null_count:
                frame[name] = pandas.array(frame[name], "boolean")
        return frame

    def slice(self, table: Any, start: int, end: int) -> Any:
        return table.iloc[start:end].reset_index(drop=True)


class NumPy(Format):
    """A dict of arrays. One of numbers or times that has nulls is a masked array."""

    def table(self, parts: Sequence[Piece]) -> Any:
        numpy = import_module("numpy")
        lost_types, columns = pieces.converted(parts, "arrays")
        self.lost_types |= {lost_types: None} if lost_types else {}
        arrays = {}
        for name, kind, content, width, mask in columns:
            array = numpy.frombuffer(content, kind).copy() if kind else numpy.fromiter(content, object, len(content))
            if mask is not None:
                masked = numpy.frombuffer(mask, bool)
                # For a function that does not look at the mask.
                array[masked] = {"f": "NaN", "M": "NaT", "m": "NaT"}.get(array.dtype.kind, 0)
                array = numpy.ma.MaskedArray(array, masked, copy=True)
            arrays[name] = array if width is None else array.reshape(len(array) // max(width, 1), width)
        return arrays

    def slice(self, table: Any, start: int, end: int) -> Any:
        return {name: array[start:end] for name, array in table.items()}


FORMATS: dict[str, type[Format]] = {"arrow": Arrow, "polars": Polars, "pandas": Pandas, "numpy": NumPy}


def without_columns(format: str) -> Any:
    return import_module("pyarrow").table({}) if format == "arrow" else import_module(format).DataFrame()


def _is_of(value: object, library: str, *names: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, name) for name in names))


def as_table(value: Any) -> tuple[Any, bool] | None:
    """A table of pyarrow's or of Polars', and whether its types are loose. None if `value` is no kind of table."""
    if _is_of(value, "pyarrow", "Table", "RecordBatch"):
        return value, False
    if _is_of(value, "polars", "DataFrame", "LazyFrame"):
        return (value.collect() if hasattr(value, "collect") else value), True
    if _is_of(value, "pandas", "DataFrame"):
        return import_module("pyarrow").Table.from_pandas(_flat(value), preserve_index=False, nthreads=1), True
    if hasattr(value, "__arrow_c_stream__"):
        if find_spec("pyarrow") is None and find_spec("polars") is not None:
            return import_module("polars").DataFrame(value), True
        return import_module("pyarrow").RecordBatchReader.from_stream(value).read_all(), False
    return None


def _flat(frame: Any) -> Any:
    """An index of pandas' is data, as after `groupby`, unless it only numbers the rows."""
    if frame.columns.nlevels > 1:
        advice = "Give each one name, as `agg(total=('cost', 'sum'))` does"
        raise Error(f"a frame of pandas has several levels of columns, such as {frame.columns[0]!r}. {advice}")

    def is_data(level: Any) -> bool:
        return level.name not in frame.columns if level.name is not None else level.dtype.kind not in "iu"

    levels = [level for level in range(frame.index.nlevels) if is_data(frame.index.get_level_values(level))]
    return frame.reset_index(levels) if levels else frame


def streams_of(table: Any) -> Iterator[tuple[bytes, int]]:
    """At least one, each with its number of rows."""
    is_polars = hasattr(table, "write_ipc_stream")
    rows = len(table)
    count = min(rows, (table.estimated_size() if is_polars else table.nbytes) // PIECE_BYTES + 1) if rows > 1 else 1
    for number in range(count):
        start, end = rows * number // count, rows * (number + 1) // count
        part = table if count == 1 else table.slice(start, end - start)
        yield (part.write_ipc_stream(None).getvalue() if is_polars else _stream_of(part)), end - start


def _stream_of(table: Any) -> bytes:
    pyarrow = sys.modules["pyarrow"]
    stream = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(stream, table.schema) as writer:
        writer.write(table)
    written: bytes = stream.getvalue().to_pybytes()
    return written


class Results:
    """Takes what a function of batches returns."""

    def __init__(self, operator: str, format: Format) -> None:
        self._operator = operator
        self._format = format
        self._writer = cells.Writer()

    def of(self, result: Any) -> Iterator[Piece]:
        # `map_groups` may have millions of these, so they skip the slower checks.
        if type(result) is dict and _PLAIN_COLUMNS.issuperset([type(it).__name__ for it in result.values()]):
            yield self._of_columns(result)
        elif isinstance(result, Iterator | list) and not hasattr(result, "__arrow_c_stream__"):
            for each in result:
                yield from self._of_one(each)
        else:
            yield from self._of_one(result)

    def _of_one(self, result: Any) -> Iterator[Piece]:
        if isinstance(result, Mapping):
            if not any(hasattr(it, "__arrow_c_array__") or hasattr(it, "__arrow_c_stream__") for it in result.values()):
                yield self._of_columns(result)
                return
            result = _table_of_columns(result)
        if (found := as_table(result)) is None:
            kinds = (
                "a batch or a table of pyarrow's, a frame of Polars or pandas, a DuckDB relation or a dict of arrays"
            )
            raise Error(f"the function of {self._operator} must return or yield {kinds}, not {values.show(result)}")
        table, is_loose = found
        for stream, rows in streams_of(table):
            yield {"form": "loose"} if is_loose else None, stream, rows

    def _of_columns(self, columns: Mapping[Any, Any]) -> Piece:
        lengths = set()
        for name, column in columns.items():
            if not isinstance(name, str):
                raise Error(f"the function of {self._operator} returned {name!r} as a column's name. Make it a str")
            if not isinstance(column, (list, tuple, range)) and not getattr(column, "ndim", 0):
                shown = f"{values.show(column)} as the column {name!r}"
                raise Error(f"the function of {self._operator} returned {shown}. Put that one value in a list")
            lengths.add(len(column))
            self._writer.add(name)
            self._writer.add(_plain(column))
        if len(lengths) > 1:
            raise Error(f"the function of {self._operator} returned columns of several lengths: {sorted(lengths)}")
        header: dict[str, Any] = {"form": "columns"}
        if self._format.lost_types:
            header["like"] = list(self._format.lost_types)
        return header, self._writer.take(), lengths.pop() if lengths else 0


def _plain(column: Any) -> Any:
    # The writer would make a list of such an array too, but takes four times as long over a small one.
    if type(column).__name__ == "ndarray" and column.dtype.kind == "O":
        return column.tolist()
    return list(column) if isinstance(column, range) else column


def _table_of_columns(columns: Mapping[str, Any]) -> Any:
    for library in ("polars", "pandas"):
        if any(_is_of(column, library, "Series") for column in columns.values()):
            # pandas would align them by their indexes, which makes rows that were in none of them.
            fresh = {
                name: it.reset_index(drop=True) if _is_of(it, "pandas", "Series") else it
                for name, it in columns.items()
            }
            if len(lengths := set(map(len, fresh.values()))) > 1:
                raise Error(f"a function returned columns of several lengths: {sorted(lengths)}")
            return sys.modules[library].DataFrame(fresh)
    return import_module("pyarrow").table(dict(columns))
