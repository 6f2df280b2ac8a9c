"""The operators that the engine runs itself, as it reads: they are taken off the front of each input's list.

An input that has none left needs no Python. The descriptions are the types of the engine's `python/stage.rs`.
"""

from dataclasses import dataclass, field
from typing import Any

from ._plan import Listed, Narrow, Source, Stored
from ._stages import Stage
from ._task import batches, operators, shuffles, sinks
from ._task.operators import Operator


@dataclass
class Folded:
    # What is left for Python.
    operators: list[Operator]
    # Whether that gets batches.
    has_batches: bool
    limit: int | None = None
    # How the engine makes batches, if it does.
    batching: dict[str, Any] | None = None
    settings: dict[str, str] = field(default_factory=dict)


def fold(narrows: list[Narrow], has_batches: bool, source: Source | None = None) -> Folded:
    """`source` is their origin, if that is the user's files."""
    rest = [narrow.operator for narrow in narrows]
    folded = Folded(rest, has_batches)
    batching = {"types": source.types if source else "inferred", "rows": None, "columns": None, "gives_rows": False}
    is_batched = has_batches
    while rest:
        apply, arguments, _ = rest[0]
        # The engine cannot count the items of a block.
        if apply is batches.limited or (apply is operators.limited and (source or is_batched)):
            folded.limit = arguments[0] if folded.limit is None else min(arguments[0], folded.limit)
        elif apply is batches.selected and batching["columns"] is None:
            batching["columns"] = arguments[0]
        elif apply is batches.as_batches and source and source.has_rows() and not is_batched:
            batching["types"] = "inferred" if arguments[0] == "like" else arguments[0]
            folded.has_batches = is_batched = True
        elif apply is batches.as_rows and folded.has_batches:
            batching["gives_rows"] = True
            folded.has_batches = False
        else:
            break
        del rest[0]
    if rest and rest[0].apply is batches.by_batch:
        batching["rows"] = rest[0].arguments[1]
    if source and source.is_parquet():
        # Its reader has rows of its own, which keep each file's types and their numbers.
        is_batched = folded.has_batches or batching["columns"] is not None
        folded.settings = {"mayflow.input.batches": "true"} if is_batched else {}
    folded.batching = batching if is_batched else None
    return folded


def fold_input(origin: Source | Listed | Stored | Stage, narrows: list[Narrow]) -> Folded:
    return fold(narrows, origin.has_batches, origin if isinstance(origin, Source) else None)


def fold_reduce(narrows: list[Narrow]) -> Folded:
    """A reduce makes no rows, so that stays for Python."""
    end = next((place for place, it in enumerate(narrows) if it.operator.apply is batches.as_rows), len(narrows))
    folded = fold(narrows[:end], has_batches=True)
    folded.operators += [narrow.operator for narrow in narrows[end:]]
    return folded


def fold_deal(stage: Stage, folds: list[Folded]) -> tuple[object, Folded] | None:
    """For a `repartition` of records that no function sees: how its reduces decode them, and what they then do."""
    if not stage.shuffled or not isinstance(stage.shuffled.shuffle, shuffles.Repartition):
        return None
    origins = [each.origin for each in stage.inputs]
    sources = [it for it in origins if isinstance(it, Source) and not it.traits]
    if len(sources) < len(origins) or any(folded.operators for folded in folds):
        return None
    first = sources[0]
    if not all(it.has_rows() for it in sources) and not all(it.decoding == "text" for it in sources):
        return None
    folded = fold(stage.after_shuffle, has_batches=False, source=first)
    if folded.operators or not (folded.has_batches or _takes_records(stage.sink, first)):
        return None
    return {"rows": None} if first.has_rows() else "text", folded


def needs_python(folded: Folded, origin: object, stage: Stage) -> bool:
    if folded.operators or folded.has_batches:
        return bool(folded.operators)
    if stage.shuffled or folded.batching or not isinstance(origin, Source):
        return True
    return not _takes_records(stage.sink, origin)


def _takes_records(sink: sinks.Sink, source: Source) -> bool:
    if isinstance(sink, sinks.Json):
        return source.has_rows()
    return source.decoding == "text" if isinstance(sink, sinks.Text) else type(sink) in (sinks.Blocks, sinks.Count)
