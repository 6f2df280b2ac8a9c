"""The operators that work within a task. Each takes an iterator of items, and gives another.

They are generators, not `map` and `filter`: those would take a StopIteration from a function for the end of the data.
"""

import _thread
import heapq
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from types import CoroutineType
from typing import Any, ClassVar, NamedTuple

from .._errors import Error
from . import context, failures, keys, values
from .copies import whole_copy

Items = Iterator[Any]
Function = Callable[..., Any]
ONLY_MAP_AWAITS = "Only `map` awaits: give it the function, and use its results next"
TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Operator(NamedTuple):
    apply: Callable[..., Items]
    arguments: tuple[Any, ...]
    # Whether it treats each item by itself, so that one which it fails on can be set aside.
    is_per_item: bool = True


def run(operators: Iterable[Operator], items: Items) -> Items:
    for operator in operators:
        items = operator.apply(items, *operator.arguments)
    return items


def as_pair(item: object) -> tuple[Any, Any]:
    """Text of two letters and a dict of two keys would unpack too."""
    if not isinstance(item, (tuple, list)) or len(item) != 2:
        raise Error(f"{values.show(item)} is not a (key, value) pair. Make it one, as `key_by` does")
    return item[0], item[1]


def mapped(items: Items, function: Function) -> Items:
    for item in items:
        yield function(item)


class Calls(NamedTuple):
    """A function that calls a service, and how it is to be called."""

    function: Function
    is_async: bool
    concurrency: int
    # For all of its stage's maps together.
    rate: float | None
    retries: int


def called(items: Items, calls: Calls) -> Items:
    # asyncio takes long to import.
    from .calls import outcomes

    for outcome in outcomes(([item] for item in items), calls):
        if isinstance(outcome, Exception):
            tries = "its one try" if calls.retries == 0 else f"all of its {calls.retries + 1} tries"
            advice = "Raise `retries`, or give its source `max_bad_records` to set such records aside"
            raise failures.CallFailed(f"a call failed in {tries}. {advice}") from outcome
        yield from outcome


def filtered(items: Items, keeps: Function) -> Items:
    for item in items:
        if verdict := keeps(item):
            if verdict is not True and type(verdict) is CoroutineType:
                raise Error(f"the function of filter returned a coroutine. {ONLY_MAP_AWAITS}")
            yield item


def flattened(items: Items, function: Function) -> Items:
    for item in items:
        yield from _iterable(function(item), "flat_map")


def keyed(items: Items, key_of: Function) -> Items:
    for item in items:
        yield key_of(item), item


def with_mapped_values(pairs: Items, function: Function) -> Items:
    for pair in pairs:
        if type(pair) is not tuple or len(pair) != 2:
            pair = as_pair(pair)
        yield pair[0], function(pair[1])


def copied(items: Items, copy: Function) -> Items:
    atoms = values.ATOMS
    for item in items:
        yield item if type(item) in atoms else copy(item)


def by_partition(items: Items, function: Function) -> Items:
    task = context.current()
    for result in _iterable(function(items), "map_partitions"):
        # It need not come from the last record that was read.
        was_on_record, task.is_on_record = task.is_on_record, False
        yield result
        task.is_on_record = was_on_record


def limited(items: Items, count: int) -> Items:
    return itertools.islice(items, count)


class Draw:
    """The random numbers of one `sample`. They follow from its seed and the task's partition."""

    def __init__(self, fraction: float, seed: int) -> None:
        self.fraction = fraction
        self.seed = seed


def sampled(items: Items, draw: Draw) -> Items:
    task = context.current()
    if draw not in task.kept:
        from random import Random

        task.kept[draw] = Random(f"{draw.seed} {task.partition}").random
    number, fraction = task.kept[draw], draw.fraction
    for item in items:
        if number() < fraction:
            yield item


def counted(items: Items) -> Items:
    yield context.current().partition, sum(1 for _ in items)


def indexed(items: Items, side_input: str) -> Items:
    """The side input has what `counted` has given for each partition."""
    task = context.current()
    sizes = dict(values.side_input(os.path.join(task.broadcasts, side_input)))
    index = first = sum(size for partition, size in sizes.items() if partition < task.partition)
    for item in items:
        yield item, index
        index += 1
    if index - first != sizes[task.partition]:
        raise Error("a task before zip_with_index was run again, and gave other items. Call `persist` before it")


def folded(items: Items, merge: Function) -> Items:
    """One item, or none for none. The merge may keep or change what it is given."""
    own = copied(items, whole_copy)
    for total in own:
        for item in own:
            total = merge(total, item)
        with context.between_records():
            yield total


class Built:
    """Stands for a class whose instance is the function. That is made when it is first called, once in a process."""

    instances: ClassVar[dict[object, Function]] = {}
    # Calls that run side by side all find it missing.
    _building = _thread.RLock()

    def __init__(self, kind: type) -> None:
        self.__wrapped__ = kind

    def __call__(self, *arguments: object) -> Any:
        kept = context.current().kept
        if self not in kept:
            # Each attempt has its own copy of a script's class.
            name = values.ID_OF_CLASS.get(self.__wrapped__, self.__wrapped__)
            with self._building:
                if name not in self.instances:
                    self.instances[name] = self._build()
            kept[self] = self.instances[name]
        return kept[self](*arguments)

    def _build(self) -> Function:
        try:
            built: Function = self.__wrapped__()
        except Exception as error:
            raise failures.NotRecordsFault(f"{self.__wrapped__.__name__} could not be built") from error
        return built


def _iterable(result: Any, operator: str) -> Iterable[Any]:
    if result is None:
        raise TypeError(f"the function of {operator} returned None. Return a list, which may be empty, or use `yield`")
    return result  # type: ignore[no-any-return]


# What the sources and the actions add to a chain.


def decoded(lines: Items, errors: str) -> Items:
    for line in lines:
        yield line.decode(errors=errors)


def with_path(contents: Items) -> Items:
    for content in contents:
        yield context.input_file(), content


def with_content(records: Items) -> Items:
    """The engine gives the content of a WARC record that is no text in Base64."""
    import base64

    for record in records:
        if encoded := record.pop("content_base64", None):
            record["content"] = base64.b64decode(encoded)
        yield record


def converted(rows: Items, types: dict[Any, Function]) -> Items:
    for row in rows:
        for column, convert in types.items():
            if isinstance(row, dict) and column not in row:
                raise Error(f"`types` names the column {column!r}, but the rows have {list(row)}")
            try:
                row[column] = convert(row[column]) if row[column] else None
            except (ValueError, ArithmeticError) as error:
                raise ValueError(f"the column {column!r} does not fit its entry in `types`: {error}") from None
        yield row


# Those with which a source gives its items.
OF_SOURCES = decoded, with_path, with_content, converted


def truth(text: str) -> bool:
    """`bool` would call "false" true."""
    try:
        return TRUTHS[text.strip().lower()]
    except KeyError:
        raise ValueError(f"{text!r} is no bool. Give `types` a function that reads it") from None


def instant(text: str) -> datetime:
    """Python 3.10 does not know the `Z` of UTC."""
    return datetime.fromisoformat(text[:-1] + "+00:00" if text.endswith("Z") else text)


def as_pairs(items: Items) -> Items:
    for item in items:
        yield item, None


def without_values(pairs: Items) -> Items:
    for key, _ in map(as_pair, pairs):
        yield key, None


def firsts(pairs: Items) -> Items:
    for key, _ in pairs:
        yield key


def with_sort_keys(items: Items, key_of: Function) -> Items:
    for item in items:
        yield key_of(item), values.dumps(item)


def ungrouped(groups: Items) -> Items:
    for key, group in groups:
        for value in group:
            yield key, value


def with_ones(items: Items, key_of: Function) -> Items:
    for item in items:
        yield key_of(item), 1


def with_ones_by_column(items: Items, name: str) -> Items:
    """Each key also says whether its row has the column."""
    from .rows import as_row

    for row in map(as_row, items):
        yield (name in row, row.get(name)), 1


def keep_first(first: object, _: object) -> object:
    return first


def largest(items: Items, count: int, key_of: Function | None) -> Items:
    """Each comes with its encoded key, by which the client chooses among those of all the tasks."""
    # The smallest comes first, and of equal ones the last.
    kept: list[tuple[bytes, int, Any]] = []
    for place, item in enumerate(items):
        code = keys.encode(item if key_of is None else key_of(item))
        if len(kept) < count:
            heapq.heappush(kept, (code, -place, whole_copy(item)))
        elif code > kept[0][0]:
            heapq.heapreplace(kept, (code, -place, whole_copy(item)))
    for code, _, item in sorted(kept, reverse=True):
        yield code, item
