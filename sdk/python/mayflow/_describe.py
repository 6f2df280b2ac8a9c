"""A chain in words, for `repr`, for `explain` and for a job's page."""

from collections.abc import Callable

from ._plan import Listed, Narrow, Node, Shuffled, Source, Stored, Union, parents_of
from ._stages import Input, Stage
from ._task import batches, operators, rows, tables
from ._task.stopwatch import name_of

READERS = {"jsonl": "json", "wholefile": "files"}
# Any operator that is in neither of these is the package's own business.
CALLING: dict[Callable[..., object], str] = {
    operators.mapped: "map",
    operators.called: "map",
    operators.filtered: "filter",
    operators.flattened: "flat_map",
    operators.keyed: "key_by",
    operators.with_mapped_values: "map_values",
    operators.by_partition: "map_partitions",
    operators.with_sort_keys: "key_by",
    operators.with_ones: "key_by",
    operators.folded: "reduce",
    batches.by_batch: "map_batches",
    batches.by_group: "each group",
    batches.zipped: "each partition",
}
PLAIN: dict[Callable[..., object], str] = {
    operators.sampled: "sample",
    operators.indexed: "zip_with_index",
    operators.counted: "count",
    operators.limited: "limit",
    operators.largest: "top",
    batches.limited: "limit",
    batches.selected: "select",
    rows.selected: "select",
    tables.joined_with_table: "broadcast join",
    tables.matched_with_table: "broadcast join",
}
MOST_IN_REPR = 8
MOST_INPUTS = 5
MOST_OPERATORS = 50


def chain(node: Node) -> str:
    """Its last steps. Of a join or a union, it follows the first side."""
    steps: list[str] = []
    while len(steps) <= MOST_IN_REPR:
        steps += filter(None, [_step(node)])
        if not (parents := parents_of(node)):
            return " -> ".join(reversed(steps))
        node = parents[0]
    return " -> ".join(["...", *reversed(steps[:MOST_IN_REPR])])


def operators_of(stage: Stage, stages: list[Stage]) -> list[str]:
    """A line for each input, and one for the shuffle and what follows it."""
    lines = [_input(each, stages) for each in stage.inputs[:MOST_INPUTS]]
    if len(stage.inputs) > MOST_INPUTS:
        lines.append(f"{len(stage.inputs) - MOST_INPUTS} more inputs")
    lines += [f"stage {stages.index(earlier) + 1}, broadcast" for earlier in stage.side_inputs.values()]
    if stage.shuffled:
        count = stage.shuffled.partitions
        lines.append(_line(f"shuffle for {stage.shuffled.name}{f' to {count}' if count else ''}", stage.after_shuffle))
    return lines


def plan(stages: list[Stage]) -> str:
    blocks = ("\n  ".join([f"Stage {number}", *operators_of(it, stages)]) for number, it in enumerate(stages, 1))
    return "\n".join(blocks)


def _input(each: Input, stages: list[Stage]) -> str:
    origin = each.origin
    return _line(f"stage {stages.index(origin) + 1}" if isinstance(origin, Stage) else _step(origin), each.narrows)


def _line(start: str, narrows: list[Narrow]) -> str:
    steps = list(filter(None, map(_step, narrows)))
    return " -> ".join([start, *steps[:MOST_OPERATORS], *(["..."] if len(steps) > MOST_OPERATORS else [])])


def _step(node: Node) -> str:
    if isinstance(node, Narrow):
        apply, arguments, _ = node.operator
        if apply not in CALLING:
            return PLAIN.get(apply, "")
        return f"{CALLING[apply]}({name_of(arguments[0].function if apply is operators.called else arguments[0])})"
    if isinstance(node, Source):
        kind = node.settings["mayflow.input.format"]
        more = f" and {len(node.paths) - 1:,} more" if len(node.paths) > 1 else ""
        return f"read_{READERS.get(kind, kind)}({node.paths[0]!r}{more})"
    if isinstance(node, Listed):
        return "from_arrow" if node.has_batches else "from_items"
    if isinstance(node, Stored):
        return f"persisted by {node.job_id}"
    return node.name if isinstance(node, Shuffled) else "union" if isinstance(node, Union) else ""
