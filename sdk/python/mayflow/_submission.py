"""From an action's stages to the job that the engine is given."""

import contextvars
import linecache
import sys
import tempfile
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ._client import Client
from ._describe import operators_of
from ._errors import Error
from ._folding import Folded, fold_deal, fold_input, fold_reduce, needs_python
from ._hosting import Hosted
from ._options import as_settings
from ._plan import Listed, Node, Source, Stored
from ._shipping import archives, assignments, interpreters, modules, pickling, script
from ._shipping.references import References
from ._stage_settings import StageSettings
from ._stages import Input, Stage, cut
from ._task.batches import as_batches
from ._task.feeds import Branch, Packing
from ._task.program import Program
from ._task.shuffles import ByColumns
from ._task.sinks import BlocksOfFiles, Sink


@dataclass
class Files:
    """Where and how a `write_` method writes."""

    path: str
    mode: str
    compression: str | None
    partition_by: list[str]
    ensure: str | None
    settings: dict[str, str]


@dataclass
class Action:
    name: str
    node: Node
    sink: Sink
    # None for a place in the store.
    files: Files | None = None
    # For `take`: how many items each task writes, and how many splits are read if no shuffle needs them all.
    limit: int | None = None
    first_splits: int | None = None


@dataclass
class Submitted:
    job_id: str
    # Its place in the store, unless it writes files.
    output: str
    references: References
    origins: set[str]
    max_bad_records: int
    # Whether only the first splits are read.
    is_partial: bool
    # The lines of each file that has functions which have travelled by value.
    sources: dict[str, list[str]]


def submit(client: Client, action: Action) -> Submitted:
    stages = cut(action.node, action.sink)
    with tempfile.TemporaryDirectory(dir=client._connection.folder) as folder:
        submission = _Submission(client, action, stages, Path(folder))
        job_id, output = client._connection.submit(submission.describe())
    origins = submission.origins | ({job_id} if any(stage.reads_sources() for stage in stages) else set())
    references = submission.references[stages[-1]]
    sources = {code.co_filename: linecache.getlines(code.co_filename) for code in references.codes}
    allowance = submission.settings.allowance_of(stages[-1])
    return Submitted(job_id, output or "", references, origins, allowance, submission.is_partial, sources)


class _Submission:
    """Its descriptions are the types of the engine's `python/action.rs`."""

    def __init__(self, client: Client, action: Action, stages: list[Stage], folder: Path) -> None:
        self._client = client
        self._action = action
        self._stages = stages
        self._folder = folder
        self._files = 0
        self._installed = modules.installed() if client.is_embedded else {}
        self.settings = StageSettings(stages, client._settings, client._slots)
        self._is_persisted = action.name == "persist"
        self._seen = _with_empty_partitions(stages, self._is_persisted)
        self.is_partial = action.first_splits is not None and len(stages) == 1 and stages[0].shuffled is None
        self.origins = {job for stage in stages for stored in stage.persisted() for job in stored.origins}
        self.references: dict[Stage, References] = {}

    def describe(self) -> dict[str, Any]:
        client, action = self._client, self._action
        stages = [self._stage(stage) for stage in self._stages]
        runs_python = any(stage["program"] for stage in stages)
        python, packages = client._python() if runs_python else (interpreters.local(), None)
        runtime = f"{archives.runtime(client._connection.folder)}#.mayflow/runtime.zip"
        in_store = {"store": {"keeps_empty": self._is_persisted}}
        return {
            "name": f"{path.name if (path := script.path()) else 'python'}: {action.name}",
            "python": python._asdict(),
            "needs_python": runs_python,
            "interpreter": sys.executable if client.is_embedded else None,
            "env": client._env,
            "settings": {"mayflow.script": script.run_id(), **client._settings, **as_settings(self.settings.of_job())},
            "files": [runtime, *client._files] if runs_python else [],
            "archives": [*([f"{packages}#.mayflow/packages"] if packages else []), *self._own_modules()]
            if runs_python
            else [],
            "stages": stages,
            "destination": {"files": asdict(action.files)} if action.files else in_store,
            "stops_early": action.limit is not None,
            "first_splits": action.first_splits if self.is_partial else None,
            "carries_types": any(map(_keeps_types, self._stages)),
            "origins": sorted(self.origins),
        }

    def _stage(self, stage: Stage) -> dict[str, Any]:
        is_last = stage is self._stages[-1]
        shuffle = stage.shuffled.shuffle if stage.shuffled else None
        limit = self._action.limit if is_last else None
        folds = [fold_input(each.origin, each.narrows) for each in stage.inputs]
        dealt = fold_deal(stage, folds)
        readings = [
            _reading(_decoding(each), folded, each.side, not dealt and needs_python(folded, each.origin, stage))
            for each, folded in zip(stage.inputs, folds, strict=True)
        ]
        for reading in readings if limit and not shuffle else ():
            if not reading["needs_python"]:
                reading["limit"] = min(limit or 0, reading["limit"] or sys.maxsize)
        after_shuffle = [each.operator for each in stage.after_shuffle]
        partitioner: object = shuffle and shuffle.partitioner
        if dealt:
            decoding, folded = dealt
            folded.limit = min((it for it in (folded.limit, limit) if it is not None), default=None)
            partitioner, after_shuffle = {"dealt": _reading(decoding, folded)}, []
        elif isinstance(shuffle, ByColumns):
            given: object = shuffle.reading
            if given == "streamed":
                folded = fold_reduce(stage.after_shuffle)
                after_shuffle = folded.operators
                given = {"streamed": {"batching": folded.batching, "limit": folded.limit}}
            partitioner = {"columns": {"keys": shuffle.keys, "reading": given, "needs_python": bool(after_shuffle)}}
        self._gather_references(stage)
        program = None
        if any(reading["needs_python"] for reading in readings) or after_shuffle:
            branches = list(map(_branch, stage.inputs, folds))
            is_whole = len(self._stages) == 1 and shuffle is None
            program = self._pickle(stage, Program(branches, shuffle, after_shuffle, stage.sink, limit, is_whole))
        sink = stage.sink
        return {
            "name": stage.shuffled.name if stage.shuffled else self._action.name if is_last else "map",
            "operators": operators_of(stage, self._stages),
            "settings": as_settings(self.settings.of(stage)),
            "inputs": [self._input(stage, each, folded) for each, folded in zip(stage.inputs, folds, strict=True)],
            "readings": readings,
            "program": program and str(self._write(program)),
            "broadcasts": [(name, self._stages.index(earlier)) for name, earlier in stage.side_inputs.items()],
            "broadcasts_to_reduces": stage.broadcasts_to_reduces(),
            "partitioner": partitioner,
            "partitions": stage.shuffled and stage.shuffled.partitions,
            "output": {name: getattr(sink, name) for name in ("kind", "types", "partition_by", "nulls_are_text")},
        }

    def _input(self, stage: Stage, each: Input, folded: Folded) -> dict[str, Any]:
        origin = each.origin
        if isinstance(origin, Source):
            return {"source": {"paths": origin.paths, "settings": origin.settings | folded.settings}}
        if isinstance(origin, Listed):
            return {"items": {"files": [str(self._write(partition)) for partition in origin.partitions]}}
        if isinstance(origin, Stage):
            place = self._stages.index(origin)
            return {"stage": {"stage": place, "keeps_empty": origin in self._seen, "is_packed": each.is_packed}}
        check_readable(origin, self._client)
        is_uncut = stage.shows_partitions(each)
        return {"persisted": {"job": origin.job_id, "location": origin.location, "is_uncut": is_uncut}}

    def _gather_references(self, stage: Stage) -> None:
        references = self.references[stage] = References()
        for origin in [*(each.origin for each in stage.inputs), *stage.side_inputs.values()]:
            if not isinstance(origin, Source):
                references.update(self.references[origin] if isinstance(origin, Stage) else origin.references)

    def _pickle(self, stage: Stage, program: Program) -> bytes:
        references, client = self.references[stage], self._client
        if host := client._connection.host:
            pickling.note_needs(program, references)
            files = tuple(map(str, modules.own_files(references.modules, client._modules).values()))
            variables = {*client._env, *client._secrets}
            return host.keep(Hosted(program, files, set(references.classes), variables, contextvars.copy_context()))
        surroundings = partial(assignments.find, references, client._modules, client._environments())
        return pickling.dumps_program(self._installed, program, references, surroundings)

    def _own_modules(self) -> list[str]:
        """The last stage needs all that the others do."""
        if own := modules.own_files(self.references[self._stages[-1]].modules, self._client._modules):
            path = self._new_path().with_suffix(".zip")
            archives.write_zip(path, ((name, file.read_bytes()) for name, file in own.items()))
            return [f"{path}#.mayflow/modules"]
        return []

    def _write(self, content: bytes) -> Path:
        path = self._new_path()
        path.write_bytes(content)
        return path

    def _new_path(self) -> Path:
        self._files += 1
        return self._folder / str(self._files)


def check_readable(stored: Stored, client: Client) -> None:
    if not stored.release.alive:
        raise Error("a dataset was used after `unpersist`. Compute it again")
    if stored.connection is not client._connection:
        raise Error(
            "a dataset that was persisted is kept by its client, which is not the current one. Compute it again"
        )


def _with_empty_partitions(stages: list[Stage], is_persisted: bool) -> set[object]:
    """The stages whose empty partitions a function may be called for, so that each must have a task."""
    seen: set[object] = {stages[-1]} if is_persisted else set()
    for stage in reversed(stages):
        passes_them_on = stage in seen and stage.shuffled is None
        seen.update(each.origin for each in stage.inputs if passes_them_on or each.calls_user())
    return seen


def _keeps_types(stage: Stage) -> bool:
    """Whether it makes batches of rows that have been batches."""
    return any(it.operator.apply is as_batches and it.operator.arguments[0] == "like" for it in stage.narrows())


def _decoding(each: Input) -> object:
    origin = each.origin
    if isinstance(origin, Source):
        return origin.decoding
    if origin.has_batches:
        return {"listed": origin.is_loose} if isinstance(origin, Listed) else "stored"
    return "bytes"


def _reading(decoding: object, folded: Folded, side: int = 0, in_python: bool = False) -> dict[str, Any]:
    return {
        "decoding": decoding,
        "batching": folded.batching,
        "limit": folded.limit,
        "side": side,
        "needs_python": in_python,
    }


def _branch(each: Input, folded: Folded) -> Branch:
    origin = each.origin
    packing: Packing = "lines" if isinstance(origin, Listed) else "blocks"
    if isinstance(origin, Source) or origin.has_batches:
        packing = None
    elif isinstance(origin, Stage) and isinstance(origin.sink, BlocksOfFiles):
        packing = "blocks_of_files"
    return Branch(packing, folded.operators, each.side, each.may_set_aside(), folded.has_batches)
