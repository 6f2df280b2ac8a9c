"""The actions of a dataset that write files and tables."""

import json
from collections.abc import Iterable
from typing import Literal

from . import _actions, _batching
from ._batching import as_batches, as_rows, uniform
from ._job import Job
from ._options import Catalog, PathLike, as_strings, as_table, catalog_settings
from ._plan import Node
from ._schema import Schema, columns_of
from ._task import sinks

Mode = Literal["create", "overwrite", "append", "replace_partitions"]
Names = str | Iterable[str] | None


class Writers:
    _node: Node

    def write_text(
        self,
        path: PathLike,
        *,
        mode: Mode = "create",
        compression: str | None = None,
        wait: bool = True,
        ensure: str | None = None,
    ) -> Job:
        """Writes each item as a line: bytes as they are, and anything else as `str` gives it.

        Args:
            path: The folder for the parts, as a local path or an `s3://` URL.
            mode: What to do if it exists. `create` refuses, `overwrite` replaces all its files, `replace_partitions`
                replaces those of each folder that gets rows, and `append` adds to them.
            compression: `gzip`, `zstd`, `bzip2` or `deflate`.
            wait: If false, the job is returned as soon as it is submitted.
            ensure: A key that makes the write safe to repeat. If the last job with this key is running, or has
                succeeded and its files are there, that job is used. Otherwise the chain runs again. In a mode that
                replaces rows, it also runs again if its input files or its code have changed.
        """
        output = _actions.Output(path, mode, compression, wait, ensure)
        return _actions.write("write_text", as_rows(self._node), sinks.Text(), output)

    def write_json(
        self,
        path: PathLike,
        *,
        partition_by: Names = None,
        mode: Mode = "create",
        partitions: str | None = None,
        compression: str | None = None,
        wait: bool = True,
        ensure: str | None = None,
    ) -> Job:
        """Writes each item as a line of JSON. Dates and Decimals become text, and bytes become Base64.

        `partition_by` names columns that become folders such as `day=2026-01-05/`. With `replace_partitions`,
        `partitions` such as `"day=2026-01-05"` says exactly which are replaced, even by nothing, and a row outside them
        fails the job. See `write_text` for the rest.
        """
        output = _actions.Output(path, mode, compression, wait, ensure, as_strings(partition_by), partitions)
        if self._node.has_batches:
            return _actions.write("write_json", self._node, sinks.Pieces("json", output.partition_by), output)
        return _actions.write("write_json", self._node, sinks.Json(output.partition_by), output)

    def write_csv(
        self,
        path: PathLike,
        *,
        schema: Schema | None = None,
        separator: str = ",",
        partition_by: Names = None,
        mode: Mode = "create",
        partitions: str | None = None,
        compression: str | None = None,
        wait: bool = True,
        ensure: str | None = None,
    ) -> Job:
        """Writes rows as CSV, with a header in each file. `schema` may be a list of names. See `write_parquet`."""
        output = _actions.Output(path, mode, compression, wait, ensure, as_strings(partition_by), partitions)
        output.settings["mayflow.output.csv.separator"] = separator
        return self._write_table("csv", schema, output)

    def write_parquet(
        self,
        path: PathLike,
        *,
        schema: Schema | None = None,
        partition_by: Names = None,
        mode: Mode = "create",
        partitions: str | None = None,
        compression: str | None = None,
        wait: bool = True,
        ensure: str | None = None,
    ) -> Job:
        """Writes rows as Parquet. A row is a dict, a dataclass or a named tuple or, with `schema`, any tuple.

        `schema` is such as `{"user": str, "visits": int}`, `"user:string,visits:int"` or a `pyarrow.Schema`. With none,
        batches keep their types, and other rows get those that hold all their values. See `write_json` and `write_text`
        for the rest.
        """
        return self._write_table(
            "parquet",
            schema,
            _actions.Output(path, mode, compression, wait, ensure, as_strings(partition_by), partitions),
        )

    def write_delta(
        self,
        path: PathLike,
        *,
        schema: Schema | None = None,
        partition_by: Names = None,
        mode: Mode = "create",
        partitions: str | None = None,
        compression: str | None = None,
        wait: bool = True,
        ensure: str | None = None,
    ) -> Job:
        """Writes rows to the Delta table in a folder, in one commit. One that does not exist is created.

        One that does keeps its types and its partitioning, and gains any new columns. See `write_parquet` for the rest.
        """
        output = _actions.Output(path, mode, compression, wait, ensure, as_strings(partition_by), partitions)
        return self._commit("delta", schema, output)

    def write_iceberg(
        self,
        table: str,
        catalog: Catalog = None,
        *,
        schema: Schema | None = None,
        partition_by: Names = None,
        mode: Mode = "create",
        partitions: str | None = None,
        compression: str | None = None,
        wait: bool = True,
        ensure: str | None = None,
    ) -> Job:
        """The same for the Iceberg table that has this name in `catalog`, as for `mayflow.read_iceberg`.

        `partition_by` may also name a transform, such as `"day(time)"` or `"bucket(16, user)"`.
        """
        output = _actions.Output(as_table(table), mode, compression, wait, ensure, as_strings(partition_by), partitions)
        output.settings |= catalog_settings(catalog)
        return self._commit("iceberg", schema, output)

    def _write_table(self, kind: str, schema: Schema | None, output: _actions.Output) -> Job:
        node, folders = self._node, output.partition_by
        types: object = {"text": folders} if kind == "csv" else None
        if schema is not None:
            types = {"given": [columns_of(schema, needs_types=kind == "parquet"), folders]}
        # Every part needs the same columns, so unless those are known, all the rows are seen before any is written.
        stored = as_batches(node, types) if schema is not None else uniform(as_batches(node, types))
        sink = sinks.Pieces(kind, folders, types or "inferred", nulls_are_text=not node.traits)
        return _actions.write(f"write_{kind}", stored, sink, output)

    def _commit(self, format: str, schema: Schema | None, output: _actions.Output) -> Job:
        by = output.partition_by
        types = None if schema is None else {"given": [columns_of(schema, needs_types=True), by]}
        output.settings |= {"mayflow.output.format": format, "mayflow.output.partition.by": json.dumps(by)}
        stored = _batching.for_table(as_batches(self._node, types), bool(by))
        return _actions.write(f"write_{format}", stored, sinks.Pieces("table", types=types or "inferred"), output)
