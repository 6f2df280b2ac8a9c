"""The graph that a chain of operators builds. Nothing runs until an action compiles it."""

import itertools
import json
import weakref
from dataclasses import dataclass, field
from enum import Flag, IntEnum, auto
from functools import reduce
from operator import and_
from typing import Any

from ._connection import Connection
from ._shipping.references import References
from ._task.operators import Operator
from ._task.shuffles import ByColumns, GroupByKey, Shuffle

_side_inputs = itertools.count()


class Sharing(IntEnum):
    """What else may refer to the objects of a node's items."""

    NOTHING = 0
    # The function that returned them, which may return them again.
    ITS_FUNCTION = 1
    # Other items, and a generator that goes on once they have been taken.
    OTHER_ITEMS = 2


class Traits(Flag):
    """What is known of a node's data before it is computed."""

    NONE = 0
    # Its items are rows that were those of batches, and have been passed on unchanged.
    HAS_TYPES = auto()
    # The same for the rows of Avro, of which a column may hold several types, as no batch can.
    HAS_SOME_TYPES = auto()
    BATCHES = auto()
    # All those batches have one schema.
    UNIFORM = auto()


class HasTraits:
    traits: Traits

    @property
    def has_batches(self) -> bool:
        return Traits.BATCHES in self.traits

    @property
    def fits_batches(self) -> bool:
        return bool(self.traits & (Traits.BATCHES | Traits.HAS_TYPES))


@dataclass(eq=False)
class Source(HasTraits):
    """The user's files."""

    paths: list[str]
    given_settings: dict[str, str]
    # What the engine makes of each record.
    decoding: Any
    # The types of its batches, as the engine takes them.
    types: object = "inferred"
    max_bad_records: int = 0

    def __post_init__(self) -> None:
        self.settings = self.given_settings
        if self.is_parquet() and (names := self.decoding["rows"]) is not None:
            self.settings = {"mayflow.input.columns": json.dumps(names)} | self.given_settings
        is_typed = self.is_parquet() or self.types != "inferred"
        self.traits = Traits.BATCHES | Traits.UNIFORM if is_typed else Traits.NONE
        if self.settings["mayflow.input.format"] == "avro":
            self.traits |= Traits.HAS_SOME_TYPES

    def is_parquet(self) -> bool:
        return self.settings["mayflow.input.format"] in ("parquet", "delta", "iceberg")

    def with_columns(self, names: list[str]) -> "Source | None":
        """The same files, of which only these columns are read. None if that would differ from choosing them later."""
        if not self.has_rows() or self.types != "inferred" or "mayflow.input.columns" in self.given_settings:
            return None
        [earlier] = self.decoding.values()
        if earlier is not None and not set(names) <= set(earlier):
            return None
        is_json = self.settings["mayflow.input.format"] in ("json", "jsonl")
        return Source(
            self.paths,
            self.given_settings,
            {"json" if is_json else "rows": names},
            max_bad_records=self.max_bad_records,
        )

    def has_rows(self) -> bool:
        return isinstance(self.decoding, dict)


@dataclass(eq=False)
class Listed(HasTraits):
    """What `from_items` or `from_arrow` was given: for each partition, a block or a stream on each line."""

    partitions: list[bytes]
    references: References
    traits: Traits = Traits.NONE
    # Whether its batches are of Polars or pandas.
    is_loose: bool = False
    max_bad_records: int = 0


@dataclass(eq=False)
class Stored(HasTraits):
    """The output of a job that has succeeded. It is deleted when nothing refers to this."""

    connection: Connection
    location: str
    job_id: str
    references: References
    # The jobs that read the user's files, from which its items come.
    origins: set[str]
    # What the sources of those allow, for calls.
    max_bad_records: int
    traits: Traits = Traits.NONE
    release: "weakref.finalize[[str], Stored]" = field(init=False)

    def __post_init__(self) -> None:
        self.release = weakref.finalize(self, self.connection.unused.append, self.location)


@dataclass(eq=False)
class Narrow(HasTraits):
    """An operator that works within a task."""

    parent: "Node"
    operator: Operator
    # The name of each side input that it reads, and what that holds.
    side_inputs: "dict[str, Node]" = field(default_factory=dict)
    # Whether it calls a function of the user's, which must not be called twice for one item.
    calls_user: bool = False
    sharing: Sharing = Sharing.NOTHING
    traits: Traits = Traits.NONE
    follows_grouping: bool = field(init=False)

    def __post_init__(self) -> None:
        self.follows_grouping = follows_grouping(self.parent)


@dataclass(eq=False)
class Union(HasTraits):
    parents: "list[Node]"
    sharing: Sharing = field(init=False)

    def __post_init__(self) -> None:
        self.sharing = max(map(sharing_of, self.parents))
        self.traits = reduce(and_, (parent.traits for parent in self.parents), ~Traits.UNIFORM)


@dataclass(eq=False)
class Shuffled(HasTraits):
    name: str
    parents: "list[Node]"
    shuffle: Shuffle
    partitions: int | None
    traits: Traits = Traits.NONE

    def __post_init__(self) -> None:
        if isinstance(self.shuffle, ByColumns) and self.shuffle.reading == "streamed":
            self.traits = Traits.BATCHES | Traits.UNIFORM


@dataclass(eq=False)
class Once(HasTraits):
    """What is computed by a stage of its own, so that it can be read more than once."""

    parent: "Node"
    # The node that several read, if this stands for one.
    shared: "Node | None" = None
    # Whether one task reads several of its partitions, if they are small.
    is_packed: bool = False

    def __post_init__(self) -> None:
        self.traits = self.parent.traits | Traits.UNIFORM if self.parent.has_batches else self.parent.traits


Node = Source | Listed | Stored | Narrow | Union | Shuffled | Once


def name_side_input() -> str:
    return f"side-input-{next(_side_inputs)}"


def follows_grouping(node: Node) -> bool:
    """Whether its items are made in the reduces of `group_by_key`, and so may hold groups."""
    if isinstance(node, Narrow):
        return node.follows_grouping
    return isinstance(node, Shuffled) and isinstance(node.shuffle, GroupByKey)


def sharing_of(node: Node) -> Sharing:
    return node.sharing if isinstance(node, Narrow | Union) else Sharing.NOTHING


def parents_of(node: Node) -> list[Node]:
    if isinstance(node, Narrow):
        return [node.parent, *node.side_inputs.values()]
    if isinstance(node, Once):
        return [node.parent]
    return node.parents if isinstance(node, Union | Shuffled) else []


def follows_records(node: Node) -> bool:
    """Whether an operator that came next would know each item's record, and so could set that aside."""
    while isinstance(node, Narrow):
        if node.calls_user and not node.operator.is_per_item:
            return False
        node = node.parent
    return not isinstance(node, Shuffled)
