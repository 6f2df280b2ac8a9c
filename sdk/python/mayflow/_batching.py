"""The nodes of a plan that turn rows into batches and back, and that shuffle batches."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

from ._plan import Listed, Narrow, Node, Once, Shuffled, Source, Traits, Union, name_side_input
from ._shipping.references import References
from ._task import batches
from ._task.operators import Function, Operator
from ._task.shuffles import ByColumns

Format = Literal["arrow", "polars", "pandas", "numpy"]
FORMATS = get_args(Format)
# How many rows are made a batch at once, if no function sees that.
ROWS = 2048
# The engine has a byte for a dataset's number.
MAX_DATASETS = 256

SortBy = str | tuple[str, str] | Iterable[str | tuple[str, str]]


@dataclass
class Broadcast:
    """A dataset of which `zip_partitions` gives every call all."""

    node: Node


def as_rows(node: Node) -> Node:
    if not node.has_batches:
        return node
    return Narrow(node, Operator(batches.as_rows, (), is_per_item=False), traits=Traits.HAS_TYPES)


def as_batches(node: Node, types: object = None, size: int = ROWS) -> Node:
    """`types` are the engine's, for rows. Those that are given make every batch alike."""
    if node.has_batches:
        return node
    chosen = types or ("like" if node.traits else "inferred")
    is_given = isinstance(types, dict) and "text" not in types
    traits = Traits.BATCHES | Traits.UNIFORM if is_given else Traits.BATCHES
    return Narrow(node, Operator(batches.as_batches, (chosen, size), is_per_item=False), traits=traits)


def uniform(node: Node) -> Node:
    """Batches that all have one schema. Only the stage after them knows that of all its parent's tasks."""
    node = as_batches(node)
    return node if Traits.UNIFORM in node.traits else Once(node)


def for_table(node: Node, is_partitioned: bool) -> Node:
    """Batches of one schema, in tasks that have enough rows for files of a sensible size."""
    is_chosen = isinstance(node, Shuffled) and Traits.UNIFORM in node.traits
    is_copy = isinstance(node, Source) and not is_partitioned
    return node if is_chosen or is_copy else Once(node, is_packed=True)


def check_format(format: str) -> str:
    if format not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    return format


def column_names(operator: str, names: str | Iterable[str]) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names) if isinstance(names, Iterable) else [names]
    if not listed or not all(isinstance(name, str) for name in listed) or len(set(listed)) < len(listed):
        raise ValueError(f"{operator} needs the name of a column, or a list of different ones, not {names!r}")
    return listed


def _sort_columns(sort_by: SortBy | None) -> list[tuple[str, bool]]:
    """Each with whether it descends."""
    orders = {"ascending": False, "descending": True}
    is_one = isinstance(sort_by, str) or (isinstance(sort_by, tuple) and len(sort_by) == 2 and sort_by[1] in orders)
    listed = [] if sort_by is None else [sort_by] if is_one or not isinstance(sort_by, Iterable) else sort_by
    pairs: list[Any] = [(each, "ascending") if isinstance(each, str) else each for each in listed]
    if not all(isinstance(it, tuple) and len(it) == 2 and isinstance(it[0], str) and it[1] in orders for it in pairs):
        raise ValueError(f'sort_by needs columns, each as a name or as (name, "descending"), not {sort_by!r}')
    return [(name, orders[order]) for name, order in pairs]


def repartitioned(node: Node, key: list[str], partitions: int | None) -> Node:
    """With no key, the rows are dealt out in turn."""
    return Shuffled("repartition", [as_batches(node)], ByColumns([key], "streamed"), partitions)


def grouped(node: Node, key: list[str], function: Function, format: str, sort_by: SortBy | None) -> Node:
    partitions = None
    if isinstance(node, Shuffled) and _key_of(node) == key:
        partitions = node.partitions
        node = node.parents[0]
    groups = Shuffled(
        "map_groups", [as_batches(node)], ByColumns([key], {"groups": _sort_columns(sort_by)}), partitions
    )
    return calling(groups, batches.by_group, function, key, format)


def calling(node: Node, apply: Function, *arguments: object, side_inputs: dict[str, Node] | None = None) -> Node:
    operator = Operator(apply, arguments, is_per_item=False)
    return Narrow(node, operator, side_inputs or {}, calls_user=True, traits=Traits.BATCHES)


def zipped(function: Function, datasets: list[Node | Broadcast], format: str) -> Node:
    names = [name_side_input() if isinstance(each, Broadcast) else None for each in datasets]
    broadcasts = [uniform(each.node) for each in datasets if isinstance(each, Broadcast)]
    side_inputs = dict(zip(filter(None, names), broadcasts, strict=True))
    partitions = _partitions_of([each for each in datasets if not isinstance(each, Broadcast)])
    return calling(partitions, batches.zipped, function, format, names, side_inputs=side_inputs)


def _partitions_of(nodes: list[Node]) -> Node:
    """Its items are lists, with the pieces of each of `nodes` in one partition."""
    if not nodes:
        return Narrow(Listed([b""], References()), Operator(batches.once, (), is_per_item=False))
    shuffles = [node for node in nodes if isinstance(node, Shuffled) and _key_of(node)]
    if len(nodes) == 1 and not shuffles:
        [node] = nodes
        # A function may count on the columns, which only the stage after can know of a union or of JSON.
        return Narrow(uniform(node), Operator(batches.whole, (_is_of_splits(node),), is_per_item=False))
    if len(shuffles) < len(nodes):
        raise ValueError(
            "zip_partitions takes datasets that each end in `repartition(by=...)`, or one dataset that does not, and "
            "any number that end in `broadcast()`. The partitions of others would not match"
        )
    keys = [_key_of(shuffle) for shuffle in shuffles]
    counts = {shuffle.partitions for shuffle in shuffles} - {None}
    if len(set(map(len, keys))) > 1:
        raise ValueError(f"the datasets of zip_partitions need keys of as many columns, not {keys}")
    if len(counts) > 1:
        raise ValueError("the datasets of zip_partitions need the same number of partitions. Leave `partitions` out")
    if len(shuffles) > MAX_DATASETS:
        raise ValueError(f"zip_partitions takes up to {MAX_DATASETS} datasets that are repartitioned")
    parents = [shuffle.parents[0] for shuffle in shuffles]
    return Shuffled("zip_partitions", parents, ByColumns(keys, "whole"), counts.pop() if counts else None)


def _key_of(node: Shuffled) -> list[str]:
    """Empty unless it is `repartition(by=...)`."""
    shuffle = node.shuffle
    return shuffle.keys[0] if isinstance(shuffle, ByColumns) and shuffle.reading == "streamed" else []


def _is_of_splits(node: Node) -> bool:
    """Whether its partitions are only where files happen to have been cut, so that nothing can depend on them."""
    while isinstance(node, Narrow | Once):
        node = node.parent
    return isinstance(node, Source) or (isinstance(node, Union) and all(isinstance(it, Source) for it in node.parents))
