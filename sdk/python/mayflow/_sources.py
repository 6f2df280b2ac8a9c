"""Where a chain starts.

Each `read_` function takes a file, a folder or a glob, or a list of them, as local paths or `s3://` URLs. Compressed
files and archives are unpacked. `partitions` chooses among `key=value` folders, as in `"dt>=2026-01-05,region=eu"`, and
`settings` are those of Mayflow's that say how to read an input. With `only_new`, a chain that ends in a write with
`mode="append"` reads only the files that this output has not yet taken in. `max_bad_records` is how many records
may be set aside, because they cannot be parsed or a function raises on them, before the job fails.
"""

import binascii
import codecs
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time
from itertools import pairwise
from typing import Any, TypeVar

from . import _client
from ._dataset import Dataset
from ._options import (
    Catalog,
    PathLike,
    as_location,
    as_settings,
    as_strings,
    as_table,
    catalog_settings,
    not_negative,
    positive,
)
from ._plan import Listed, Sharing, Source, Traits
from ._schema import Filters, Schema, columns_of, filters_of
from ._shipping.pickling import dumps_items, take_item
from ._shipping.references import References
from ._stage_settings import BAD_RECORDS_MAX
from ._task import bad_records, operators
from ._task.values import MOST_ITEMS_IN_BLOCK

T = TypeVar("T")
Paths = PathLike | Iterable[PathLike]
Row = dict[str, Any]
Settings = Mapping[str, object] | None

DEFAULT_PARTITIONS = 8
# A map that may be cut can hand back only whole blocks, so each partition of `from_items` has many.
BLOCKS_PER_PARTITION = 64
# What reads text as each of the types that cannot be called on it.
PARSERS: dict[object, Callable[[str], Any]] = {
    bool: operators.truth,
    date: date.fromisoformat,
    time: time.fromisoformat,
    datetime: operators.instant,
}


def read_text(
    paths: Paths,
    *,
    errors: str = "strict",
    partitions: str | None = None,
    only_new: bool = False,
    max_bad_records: int = 0,
    settings: Settings = None,
) -> Dataset[str]:
    """Each line, without its end.

    A line that is not UTF-8 is a bad record, unless `errors` is another of `bytes.decode`'s, such as `"replace"`.
    """
    codecs.lookup_error(errors)
    if errors == "strict":
        return _read(paths, "text", "text", partitions, only_new, max_bad_records, settings)
    return _read(paths, "text", "bytes", partitions, only_new, max_bad_records, settings)._then(
        operators.decoded, errors
    )


def read_json(
    paths: Paths,
    *,
    columns: Iterable[str] | None = None,
    schema: Schema | None = None,
    multiline: bool = False,
    records: str | None = None,
    encoding: str | None = None,
    partitions: str | None = None,
    only_new: bool = False,
    max_bad_records: int = 0,
    settings: Settings = None,
) -> Dataset[Row]:
    """Each line of JSON, as `json.loads` would give it.

    Args:
        columns: The fields to keep, which is much faster than reading all. One that an object lacks is None, but
            it is an error if no object has it, and some have a field that is spelt nearly like it.
        schema: The fields to keep and their types, as for `write_parquet`. A line that does not fit is a bad record.
        multiline: Whether each file is one array of the rows, or has values that span lines.
        records: The field of each such value that holds its rows, such as CloudTrail's `"Records"`.
        encoding: That of files which are not UTF-8, such as `"windows-1252"`.
    """
    chosen = {"mayflow.json.records": records, "mayflow.input.encoding": encoding, **(settings or {})}
    names = _rows(columns)["rows"]
    decoding = _rows(None) if names is None else {"json": names}
    types = "inferred" if schema is None else {"chosen": columns_of(schema)}
    rows = _read(
        paths,
        "json" if multiline or records else "jsonl",
        decoding if schema is None else _rows(None),
        partitions,
        only_new,
        max_bad_records,
        chosen,
        types,
    )
    return rows if schema is None or names is None else rows.select(*names)


def read_csv(
    paths: Paths,
    *,
    columns: Iterable[str] | None = None,
    types: Mapping[Any, Callable[[str], Any]] | None = None,
    header: bool = True,
    separator: str | None = None,
    encoding: str | None = None,
    partitions: str | None = None,
    only_new: bool = False,
    max_bad_records: int = 0,
    settings: Settings = None,
) -> Dataset[Any]:
    """Each row, as a dict of text. Its keys are the header's names in snake case: `Unit Price` is `unit_price`.

    Args:
        columns: The columns to keep. Their case, spacing and punctuation make no difference, and the keys are these.
        types: A function for each column that is not text, under its key, such as `{"unit_price": int}`. Its
            empty fields are None. `bool`, `date`, `time` and `datetime` stand for what parses their text.
        header: Whether each file names its columns. If not, each row is a list.
        separator: By default, the one that each file's header shows.
        encoding: That of files which are not UTF-8, such as `"windows-1252"`.
    """
    chosen = {"mayflow.csv.header": header, "mayflow.csv.separator": separator, "mayflow.input.encoding": encoding}
    rows = _read(paths, "csv", _rows(columns), partitions, only_new, max_bad_records, chosen | dict(settings or {}))
    converters = {column: PARSERS.get(kind, kind) for column, kind in (types or {}).items()}
    return rows._calling(Sharing.NOTHING, operators.converted, converters) if converters else rows


def read_parquet(
    paths: Paths,
    *,
    columns: Iterable[str] | None = None,
    filters: Filters | None = None,
    partitions: str | None = None,
    only_new: bool = False,
    max_bad_records: int = 0,
    settings: Settings = None,
) -> Dataset[Row]:
    """Each row of Parquet files or of a Delta table. A column that only some files have is None in the others.

    Args:
        columns: The only ones to fetch.
        filters: As in pyarrow: a list of `(column, operator, value)` that a row must all meet, or a list of such lists
            of which it must meet one. Files and row groups that have no such row are skipped.
    """
    return _read(paths, "parquet", _rows(columns), partitions, only_new, max_bad_records, _filtering(filters, settings))


def read_delta(
    path: PathLike,
    version: int | None = None,
    *,
    columns: Iterable[str] | None = None,
    filters: Filters | None = None,
    partitions: str | None = None,
    max_bad_records: int = 0,
    settings: Settings = None,
) -> Dataset[Row]:
    """Each row of the Delta table in a folder, at its latest version or at `version`. See also `read_parquet`."""
    chosen = {"mayflow.input.version": version, **_filtering(filters, settings)}
    return _read([path], "delta", _rows(columns), partitions, False, max_bad_records, chosen)


def read_iceberg(
    table: PathLike,
    catalog: Catalog = None,
    snapshot: int | None = None,
    *,
    columns: Iterable[str] | None = None,
    filters: Filters | None = None,
    partitions: str | None = None,
    max_bad_records: int = 0,
    settings: Settings = None,
) -> Dataset[Row]:
    """Each row of an Iceberg table. See `read_parquet` for the rest.

    Args:
        table: Its name in `catalog`, such as `"web.clicks"`, or the path of a `metadata.json`.
        catalog: The properties of a REST catalog, as pyiceberg takes them, such as `uri` and `warehouse`.
        snapshot: The ID of an earlier snapshot to read.
    """
    chosen = {"mayflow.input.version": snapshot, **catalog_settings(catalog), **_filtering(filters, settings)}
    return _read([as_table(table)], "iceberg", _rows(columns), partitions, False, max_bad_records, chosen)


def read_avro(
    paths: Paths,
    *,
    columns: Iterable[str] | None = None,
    partitions: str | None = None,
    only_new: bool = False,
    max_bad_records: int = 0,
    settings: Settings = None,
) -> Dataset[Row]:
    """Each row of Avro files."""
    return _read(paths, "avro", _rows(columns), partitions, only_new, max_bad_records, settings)


def read_warc(
    paths: Paths,
    *,
    columns: Iterable[str] | None = None,
    partitions: str | None = None,
    only_new: bool = False,
    max_bad_records: int = 0,
    settings: Settings = None,
) -> Dataset[Row]:
    """Each record of WARC or WET files.

    Its header's fields are in snake case, such as `warc_target_uri`. Its `content` is str if it is UTF-8, else bytes.
    """
    names = _rows(columns)["rows"]
    if names is not None and "content" not in names:
        return _read(paths, "warc", _rows(names), partitions, only_new, max_bad_records, settings)
    rows = _read(
        paths, "warc", _rows(names and [*names, "content_base64"]), partitions, only_new, max_bad_records, settings
    )
    return rows._then(operators.with_content)


def read_files(
    paths: Paths,
    *,
    partitions: str | None = None,
    only_new: bool = False,
    max_bad_records: int = 0,
    settings: Settings = None,
) -> Dataset[tuple[str, bytes]]:
    """Each file, as its path and its bytes."""
    return _read(paths, "wholefile", "bytes", partitions, only_new, max_bad_records, settings)._then(
        operators.with_path
    )


def read_bad_records(output: PathLike) -> Dataset[Any]:
    """The items that the writes to `output` have set aside, as their source gave them, and each once.

    A record that its source could not parse is its text, or its bytes if those are no text.
    """
    folder = as_location(output).rstrip("/").removesuffix("/_bad_records")
    if not _client.current()._connection.call("has_bad_records", output=folder):
        return from_items([])
    listings = read_json(f"{folder}/_bad_records")._then(bad_records.keyed, is_per_item=False).group_by_key()
    return listings._then(bad_records.items, is_per_item=False)


def from_items(items: Iterable[T], partitions: int | None = None, *, max_bad_records: int = 0) -> Dataset[T]:
    """The items of a list, as they are now, in up to 8 partitions unless a number is given. Each is one task."""
    if hasattr(items, "columns"):
        raise TypeError(f"a loop over a {type(items).__name__} gives its columns. Give it to `from_arrow`")
    listed = [take_item(item) for item in items]
    count = max(1, min(len(listed), DEFAULT_PARTITIONS if partitions is None else positive("partitions", partitions)))
    references = References()
    files = []
    for number in range(count):
        share = listed[len(listed) * number // count : len(listed) * (number + 1) // count]
        size = max(1, min(len(share) // BLOCKS_PER_PARTITION, MOST_ITEMS_IN_BLOCK))
        blocks = (dumps_items(share[start : start + size], references) for start in range(0, len(share), size))
        files.append(b"".join(map(binascii.b2a_base64, blocks)))
    return Dataset(Listed(files, references, max_bad_records=not_negative("max_bad_records", max_bad_records)))


def from_arrow(table: Any, partitions: int | None = None, *, max_bad_records: int = 0) -> Dataset[Row]:
    """The rows and types of a pyarrow table, a frame of Polars or pandas, or anything with `__arrow_c_stream__`.

    They are in up to 8 partitions, unless a number is given.
    """
    from ._task import frames

    if (found := frames.as_table(table)) is None:
        raise TypeError(f"from_arrow needs a table or a frame, not {type(table).__name__}. `from_items` takes a list")
    whole, is_loose = found
    rows = len(whole)
    count = max(1, min(rows, DEFAULT_PARTITIONS if partitions is None else positive("partitions", partitions)))
    starts = [rows * number // count for number in range(count + 1)]
    shares = (frames.streams_of(whole.slice(start, end - start)) for start, end in pairwise(starts))
    files = [b"".join(binascii.b2a_base64(stream) for stream, _ in share) for share in shares]
    return Dataset(
        Listed(
            files,
            References(),
            Traits.BATCHES | Traits.UNIFORM,
            is_loose,
            not_negative("max_bad_records", max_bad_records),
        )
    )


def _filtering(filters: Filters | None, settings: Settings) -> dict[str, object]:
    return {"mayflow.input.filters": None if filters is None else filters_of(filters), **(settings or {})}


def _rows(columns: Iterable[str] | None) -> dict[str, list[str] | None]:
    names = None if columns is None else list(dict.fromkeys(as_strings(columns)))
    return {"rows": names}


def _read(
    paths: Paths,
    name: str,
    decoding: object,
    partitions: str | None,
    only_new: bool,
    max_bad_records: int,
    settings: Settings,
    types: object = "inferred",
) -> Dataset[Any]:
    locations = [as_location(path) for path in as_strings(paths)]
    if not locations:
        raise ValueError("a source needs at least one path")
    if isinstance(partitions, int):
        advice = "A task reads each 128 MiB, or `mapreduce.input.fileinputformat.split.maxsize` bytes"
        raise TypeError(f'the `partitions` of a source chooses among folders, as in "day>=2026-01-05". {advice}')
    chosen: dict[str, object] = {"mayflow.input.format": name, "mayflow.input.partitions": partitions}
    chosen |= ({"mayflow.input.only.new": True} if only_new else {}) | dict(settings or {})
    allowance: Any = chosen.pop(BAD_RECORDS_MAX, max_bad_records)
    allowance = not_negative("max_bad_records", int(allowance) if isinstance(allowance, str) else allowance)
    return Dataset(Source(locations, as_settings(chosen), decoding, types, allowance))
