"""Running a chain, and bringing its items back."""

import os
import resource
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from . import _client
from ._batching import as_rows, uniform
from ._errors import Error
from ._job import Job, Summary
from ._options import PathLike, as_location, as_settings
from ._plan import Narrow, Node, Source, Stored, Traits
from ._submission import Action, Files, check_readable, submit
from ._task import batches, values
from ._task.operators import Operator
from ._task.pieces import Piece
from ._task.sinks import Blocks, Count, Pieces, Sink, too_large

MOST_COLLECTED_BYTES = 1 << 30
# Python's objects take up to about this many times the size of their pickles.
EXPANSION = 10
# A library may need a copy of a batch, and so may whatever is done with it next.
BATCH_EXPANSION = 4
UNLIMITED = sys.maxsize
# `take` reads one split, and then this many times more each time that it has too few items.
GROWTH = 4
MODES = {mode: mode.replace("_", "-") for mode in ("create", "overwrite", "append", "replace_partitions")}


@dataclass
class Output:
    """What the `write_` methods have in common."""

    path: PathLike
    mode: str
    compression: str | None
    wait: bool
    ensure: str | None
    partition_by: list[str] = field(default_factory=list)
    partitions: str | None = None
    settings: dict[str, str] = field(default_factory=dict)


@dataclass
class Read:
    """How much of its input a job has read."""

    splits: int
    # Whether the input may have further splits.
    has_more: bool
    is_partial: bool

    def __str__(self) -> str:
        if not self.is_partial:
            return "The chain has a shuffle, or several stages, so all of its input was read."
        splits = "its first split" if self.splits == 1 else f"its first {self.splits:,} splits"
        return f"Of the input, only the start of {splits} was read."


def persist(node: Node) -> Stored:
    if not node.fits_batches:
        return _store(Action("persist", node, Blocks()), None)[0]
    stored, _ = _store(Action("persist", uniform(node), Pieces("batches")), None)
    stored.traits = Traits.BATCHES | Traits.UNIFORM
    return stored


def count(node: Node) -> int:
    sink = Pieces("count") if node.has_batches else Count()
    return sum(_fetch_and_delete(_store(Action("count", node, sink), None)[0], UNLIMITED))


def _for_items(node: Node, max_bytes: int) -> tuple[Node, Sink]:
    """The engine makes rows of batches itself. Those of a source keep the types that each of its files has."""
    if node.has_batches and not (isinstance(node, Source) and node.is_parquet()):
        return node, Pieces("blocks")
    return as_rows(node), Blocks(max_bytes)


def collect(name: str, node: Node, max_bytes: int | None = None) -> list[Any]:
    limit = _room() if max_bytes is None else max_bytes
    if isinstance(node, Stored) and not node.has_batches:
        check_readable(node, _client.current())
        return _fetch(node, limit)
    return _fetch_and_delete(_store(Action(name, *_for_items(node, limit)), limit)[0], limit)


def take(name: str, node: Node, count: int) -> tuple[list[Any], Read]:
    node, sink = _for_items(node, _room())
    if node.has_batches:
        node = Narrow(node, Operator(batches.limited, (count,), is_per_item=False), traits=node.traits)
    action = Action(name, node, sink, limit=UNLIMITED if node.has_batches else count, first_splits=1)
    return _until(action, lambda items: len(items) == count, count)


def first_items(
    name: str, node: Node, splits: int | None, is_enough: Callable[[list[Any]], bool]
) -> tuple[list[Any], Read]:
    """Those of the first `splits`, or of more if they are too few. The chain need not read all of each split."""
    return _until(Action(name, node, Blocks(_room()), limit=UNLIMITED, first_splits=splits), is_enough, None)


def _until(action: Action, is_enough: Callable[[list[Any]], bool], count: int | None) -> tuple[list[Any], Read]:
    while True:
        # Each round starts from the first split again, so that no item comes twice if the input changes meanwhile.
        stored, read = _store(action, None)
        items = _fetch_and_delete(stored, _room(), count)
        if is_enough(items) or not read.has_more:
            return items, read
        action.first_splits = read.splits * GROWTH


def pieces_of(name: str, node: Node, max_bytes: int | None) -> list[Piece]:
    limit = _memory() // BATCH_EXPANSION if max_bytes is None else max_bytes
    return _fetch_and_delete(_store(Action(name, uniform(node), Pieces("batches")), limit)[0], limit)


def each_piece(node: Node) -> Iterator[Piece]:
    """They wait on this machine's disk."""
    stored, _ = _store(Action("iter_batches", uniform(node), Pieces("batches")), None)
    with _fetched(stored, UNLIMITED) as file:
        stored.release()
        stored.connection.delete_unused()
        yield from values.side_input(file)


def write(name: str, node: Node, sink: Sink, output: Output) -> Job:
    if output.mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {output.mode!r}")
    if output.partitions is not None and not (isinstance(output.partitions, str) and output.partitions.strip(" ,")):
        raise TypeError('the `partitions` of a write names those to replace, as in "day=2026-01-05". See `repartition`')
    client = _client.current()
    location = as_location(output.path)
    settings = as_settings({"mayflow.output.partitions": output.partitions, **output.settings})
    files = Files(
        location, MODES[output.mode], output.compression or None, output.partition_by, output.ensure, settings
    )
    submitted = submit(client, Action(name, node, sink, files))
    job = Job(client._connection, submitted.job_id, submitted.sources)
    if output.wait:
        return job._run()
    client._leave_running(job)
    return job


def _store(action: Action, max_bytes: int | None) -> tuple[Stored, Read]:
    client = _client.current()
    submitted = submit(client, action)
    stored = Stored(
        client._connection,
        submitted.output,
        submitted.job_id,
        submitted.references,
        submitted.origins,
        submitted.max_bad_records,
    )

    def check_size(summary: Summary) -> None:
        written = summary["counters"].get("File Output Format Counters", {}).get("BYTES_WRITTEN", 0)
        if max_bytes is not None and written > max_bytes:
            raise too_large(max_bytes)

    last = Job(client._connection, submitted.job_id, submitted.sources)._run(check_size)._summary()
    check_size(last)
    splits, is_partial = last["maps"]["total"], submitted.is_partial
    return stored, Read(splits, is_partial and splits >= (action.first_splits or 0), is_partial)


def _fetch_and_delete(stored: Stored, max_bytes: int, count: int | None = None) -> list[Any]:
    try:
        return _fetch(stored, max_bytes, count)
    finally:
        stored.release()
        stored.connection.delete_unused()


@contextmanager
def _fetched(stored: Stored, max_bytes: int) -> Iterator[str]:
    with tempfile.TemporaryDirectory(dir=stored.connection.folder) as folder:
        file = os.path.join(folder, "blocks")
        if not stored.connection.call("fetch", output=stored.location, file=file, max_bytes=max_bytes):
            raise too_large(max_bytes)
        yield file


def _fetch(stored: Stored, max_bytes: int, count: int | None = None) -> list[Any]:
    with _fetched(stored, max_bytes) as file:
        try:
            return list(islice(values.side_input(file), count))
        except MemoryError:
            raise Error(
                "the result is too large to collect: memory ran out. Write it to files, or use `take`"
            ) from None
        except ModuleNotFoundError as error:
            raise Error(
                f"the result needs the module {error.name!r}, which only the workers have. Install it"
            ) from None


def _room() -> int:
    """How many bytes of pickles this process has the memory to load."""
    return min(MOST_COLLECTED_BYTES, _memory() // EXPANSION)


def _memory() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    limits += _container_limits()
    return min(limit for limit in limits if limit > 0)


def _container_limits() -> Iterable[int]:
    for file in map(Path, ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]):
        if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
            yield int(text)
