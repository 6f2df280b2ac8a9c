"""Cutting a graph into stages, which are those of one job. Each has operators, at most one shuffle, and more operators.

What is read twice is stored first, unless it has neither a shuffle nor a function of the user's.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from ._errors import Error
from ._plan import Listed, Narrow, Node, Once, Shuffled, Source, Stored, Union, follows_grouping, parents_of
from ._task.operators import Calls, Operator, called, filtered, indexed, sampled, ungrouped
from ._task.shuffles import GroupByKey
from ._task.sinks import Blocks, BlocksOfFiles, Pieces, Sink

# As many as the engine allows.
MAX_STAGES = 200
MAX_INPUTS = 10_000

Base = Source | Listed | Stored | Union | Shuffled | Once


class Input(NamedTuple):
    origin: "Source | Listed | Stored | Stage"
    narrows: list[Narrow]
    # Which of a join's sides it is of.
    side: int = 0
    is_packed: bool = False

    def calls_user(self) -> bool:
        return any(narrow.calls_user for narrow in self.narrows)

    def is_shuffled(self) -> bool:
        return isinstance(self.origin, Stage) and self.origin.is_shuffled

    def calls(self) -> list[Calls]:
        return [narrow.operator.arguments[0] for narrow in self.narrows if narrow.operator.apply is called]

    def may_set_aside(self) -> bool:
        """After a shuffle an item stands for any number of records, but a failed call still loses only itself."""
        return not self.is_shuffled() or bool(self.calls())


@dataclass(eq=False)
class Stage:
    inputs: list[Input]
    shuffled: Shuffled | None
    after_shuffle: list[Narrow]
    sink: Sink
    side_inputs: "dict[str, Stage]" = field(default_factory=dict)
    # Whether its items have been through a shuffle of this chain.
    is_shuffled: bool = field(init=False)

    def __post_init__(self) -> None:
        self.is_shuffled = self.shuffled is not None or any(each.is_shuffled() for each in self.inputs)

    @property
    def has_batches(self) -> bool:
        return isinstance(self.sink, Pieces)

    def narrows(self) -> list[Narrow]:
        return [*(narrow for each in self.inputs for narrow in each.narrows), *self.after_shuffle]

    def broadcasts_to_reduces(self) -> bool:
        return bool(self.side_inputs) and not any(it.side_inputs for each in self.inputs for it in each.narrows)

    def reads_sources(self) -> bool:
        return any(isinstance(each.origin, Source) for each in self.inputs)

    def persisted(self) -> list[Stored]:
        return [each.origin for each in self.inputs if isinstance(each.origin, Stored)]

    def shows_partitions(self, of: Input) -> bool:
        """Whether a function, or the parts that it writes, would show it if one of its inputs were cut elsewhere."""
        return self.shuffled is None or of.calls_user()


def cut(node: Node, sink: Sink) -> list[Stage]:
    """The stages that give the items of `node` to `sink`, each after those that it reads."""
    cutter = _Cutter(node)
    cutter.add_stage(node, sink)
    return cutter.stages


class _Cutter:
    def __init__(self, end: Node) -> None:
        self.stages: list[Stage] = []
        self._stored: dict[Node, Stage] = {}
        # What stands for each node that several read.
        self._shared: dict[Node, Node] = {}
        order, readers = _walk(end)
        # Those whose task runs a function or a shuffle to make them.
        costly: set[Node] = set()
        for node in order:
            parents = [node.parent] if isinstance(node, Narrow) else node.parents if isinstance(node, Union) else []
            is_costly = isinstance(node, Shuffled) or (isinstance(node, Narrow) and node.calls_user)
            if not is_costly and costly.isdisjoint(parents):
                continue
            if readers[node] > 1:
                self._shared[node] = _stand_in(node)
            else:
                costly.add(node)
        if sum(isinstance(node, Shuffled | Once) for node in order) + len(self._shared) > MAX_STAGES:
            raise Error(
                f"the chain has more than {MAX_STAGES} shuffles, and datasets that it uses twice. "
                "In a loop, call `persist` in each round"
            )

    def add_stage(self, node: Node, sink: Sink, making: Node | None = None) -> Stage:
        """`making` is the shared node that this stage computes for the others."""
        base, narrows = self._unwind(node, making)
        if isinstance(base, Shuffled):
            sides = (self._inputs(parent, is_alone=len(base.parents) == 1) for parent in base.parents)
            inputs = [each._replace(side=side) for side, of_side in enumerate(sides) for each in of_side]
            stage = Stage(inputs, base, narrows, sink)
        else:
            stage = Stage(self._inputs(node, making), None, [], sink)
        needed = {name: held for narrow in stage.narrows() for name, held in narrow.side_inputs.items()}
        stage.side_inputs = {name: self._side_input(held) for name, held in needed.items()}
        self.stages.append(stage)
        return stage

    def _inputs(self, node: Node, making: Node | None = None, is_alone: bool = True) -> list[Input]:
        """What a map reads and does to get the items of `node`."""
        inputs: list[Input] = []
        # Not recursion, since a loop can nest thousands of unions.
        pending: list[tuple[Node, list[Narrow]]] = [(node, [])]
        while pending:
            end, later = pending.pop()
            base, narrows = self._unwind(end, making)
            if not (is_alone and end is node) and _needs_own_stage(base, narrows):
                sink = Pieces("batches") if end.has_batches else BlocksOfFiles()
                inputs.append(Input(self.add_stage(end, sink), later))
            elif isinstance(base, Union):
                pending += [(parent, narrows + later) for parent in reversed(base.parents)]
            elif isinstance(base, Once):
                inputs.append(Input(self._store_once(base), narrows + later, is_packed=base.is_packed))
            elif isinstance(base, Shuffled):
                inputs.append(Input(self._store(end), later))
            else:
                inputs.append(Input(base, narrows + later))
            if len(inputs) > MAX_INPUTS:
                raise Error(f"a union has more than {MAX_INPUTS} inputs. Give one source a list of paths instead")
        return inputs

    def _unwind(self, node: Node, making: Node | None) -> tuple[Base, list[Narrow]]:
        """The nearest node above that is no `Narrow`, and those between, in the order in which they run."""
        narrows: list[Narrow] = []
        while True:
            if node is not making:
                node = self._shared.get(node, node)
            if not isinstance(node, Narrow):
                return node, narrows[::-1]
            narrows.append(node)
            node = node.parent

    def _store_once(self, once: Once) -> Stage:
        if once not in self._stored:
            making = once.shared
            stage = self._stored[once] = self.add_stage(once.parent, _sink_for(once), making)
            if making is not None and stage.shuffled is None and not once.has_batches:
                stage.sink = BlocksOfFiles()
        return self._stored[once]

    def _store(self, node: Node) -> Stage:
        if node not in self._stored:
            self._stored[node] = self.add_stage(node, _sink_for(node))
        return self._stored[node]

    def _side_input(self, node: Node) -> Stage:
        """A task's copy must have plain blocks."""
        if node.has_batches:
            return self._store(node)
        stand_in = self._shared.get(node)
        stage = self._store_once(stand_in) if isinstance(stand_in, Once) else None
        return stage if stage and stage.shuffled else self._store(node)


def numbers_partitions(narrows: list[Narrow]) -> bool:
    """Whether what they give depends on the number of their task's partition."""
    return any(narrow.operator.apply in (sampled, indexed) for narrow in narrows)


def _needs_own_stage(base: Base, narrows: list[Narrow]) -> bool:
    """The inputs of a stage share its numbers of partitions, and its allowance for bad records."""
    has_allowance = isinstance(base, Source | Listed) and base.max_bad_records > 0
    return has_allowance or (numbers_partitions(narrows) and not isinstance(base, Shuffled))


def _sink_for(node: Node) -> Sink:
    return Pieces("batches") if node.has_batches else Blocks()


def _walk(end: Node) -> tuple[list[Node], Counter[Node]]:
    """Every node, each after its parents, and how many read it."""
    order: list[Node] = []
    readers: Counter[Node] = Counter()
    pending = [(end, False)]
    while pending:
        node, has_parents_done = pending.pop()
        if has_parents_done:
            order.append(node)
            continue
        readers[node] += 1
        if readers[node] == 1:
            pending += [(node, True), *((parent, False) for parent in parents_of(node))]
    return order, readers


def _stand_in(shared: Node) -> Node:
    base = shared
    while isinstance(base, Narrow) and base.operator.apply is filtered:
        base = base.parent
    if not isinstance(base, Shuffled) or not follows_grouping(base):
        return Once(shared, shared)
    # Storing a group would put it in memory, as a list. So its values are stored, and each reader groups them again.
    values = Once(Narrow(shared, Operator(ungrouped, ())), shared)
    return Shuffled(base.name, [values], GroupByKey(None), base.partitions)
