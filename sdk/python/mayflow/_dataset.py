"""The chain of operators that a user builds."""

import heapq
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial, reduce
from operator import add, index, itemgetter
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload

from . import _actions, _batching, _describe, _exploring
from ._batching import Broadcast, Format, SortBy, as_batches, as_rows, check_format, column_names
from ._errors import Error
from ._exploring import Columns
from ._options import (
    as_calls,
    as_function,
    not_negative,
    positive,
)
from ._plan import (
    Narrow,
    Node,
    Once,
    Sharing,
    Shuffled,
    Source,
    Stored,
    Union,
    follows_grouping,
    follows_records,
    name_side_input,
    sharing_of,
)
from ._porting import advice_on
from ._schema import Schema, columns_of
from ._shipping.pickling import take_item
from ._stages import cut
from ._task import batches, copies, groups, operators, rows, shuffles, sinks, tables
from ._task.operators import Operator
from ._writers import Names, Writers

T_co = TypeVar("T_co", covariant=True)
U = TypeVar("U")
K = TypeVar("K")
V = TypeVar("V")
W = TypeVar("W")
Row = dict[str, Any]

# Whether each kind of join keeps the pairs of its left side, and of its right, that have no match.
JOINS = {"inner": (False, False), "left": (True, False), "right": (False, True), "outer": (True, True)}
# Whether each of the kinds that give only the left side's pairs wants those that have a match.
SEMI_JOINS = {"semi": True, "anti": False}


class Dataset(Writers, Generic[T_co]):
    """Items that are spread over partitions, and how to compute them.

    An operator returns a new dataset and runs nothing. An action, such as `collect` or `write_json`, runs the chain.
    A shuffle takes `partitions`, the number of tasks after it, which by default follows from the input's size.
    """

    __module__ = "mayflow"

    def __init__(self, node: Node) -> None:
        """Use a source, such as `mayflow.read_text`."""
        self._node = node

    # Within a task

    @overload
    def map(
        self,
        function: Callable[[T_co], Awaitable[U]],
        concurrency: int | None = None,
        rate: float | None = None,
        retries: int = 0,
    ) -> "Dataset[U]": ...

    @overload
    def map(
        self, function: Callable[[T_co], U], concurrency: int | None = None, rate: float | None = None, retries: int = 0
    ) -> "Dataset[U]": ...

    def map(
        self,
        function: Callable[[T_co], Any],
        concurrency: int | None = None,
        rate: float | None = None,
        retries: int = 0,
    ) -> "Dataset[Any]":
        """What `function` returns for each item, in their order. The options are for one that calls a service.

        Such a function may be `async`. If a call fails in all its tries, its record is set aside if the source has
        `max_bad_records`. Otherwise the job fails at once.

        Args:
            concurrency: How many calls each task makes at a time. By default one.
            rate: The most calls a second, with their retries, for all tasks together.
            retries: How often a call that raises is tried again, after a growing pause or a `Retry-After`.

        >>> from_items([1, 2]).map(lambda n: n * 10).collect()
        [10, 20]
        """
        function = as_function("map", function)
        if (calls := as_calls(function, concurrency, rate, retries)) is None:
            return self._changeable()._calling(Sharing.ITS_FUNCTION, operators.mapped, function)
        items = self if follows_records(self._node) else Dataset(Once(as_rows(self._node)))
        return items._calling(Sharing.ITS_FUNCTION, operators.called, calls)

    def filter(self, function: Callable[[T_co], object]) -> "Dataset[T_co]":
        """The items for which `function` is true.

        >>> from_items([1, 2, 3]).filter(lambda n: n != 2).collect()
        [1, 3]
        """
        function = as_function("filter", function)
        return self._calling(sharing_of(self._node), operators.filtered, self._peeking(function))._with_types_of(self)

    def flat_map(self, function: Callable[[T_co], Iterable[U]]) -> "Dataset[U]":
        """All that `function` returns or yields for each item.

        >>> from_items(["a b", "c"]).flat_map(str.split).collect()
        ['a', 'b', 'c']
        """
        function = as_function("flat_map", function)
        return self._changeable()._calling(Sharing.OTHER_ITEMS, operators.flattened, function)

    def map_partitions(self, function: Callable[[Iterator[T_co]], Iterable[U]]) -> "Dataset[U]":
        """All that `function` returns or yields for an iterator of each task's items. Open a connection in it.

        >>> from_items([1, 2, 3, 4], partitions=2).map_partitions(lambda numbers: [sum(numbers)]).collect()
        [3, 7]
        """
        function = as_function("map_partitions", function)
        return self._keepable()._calling(Sharing.OTHER_ITEMS, operators.by_partition, function, is_per_item=False)

    def map_batches(
        self: "Dataset[Row]",
        function: Callable[..., Any],
        format: Format = "arrow",
        *,
        batch_size: int = 8192,
        schema: Schema | None = None,
    ) -> "Dataset[Row]":
        """The rows that `function` returns or yields for each batch of rows.

        It may give a batch or a table of pyarrow's, a frame of Polars or pandas, a DuckDB relation or a dict of arrays.

        Args:
            format: What it gets: a `pyarrow.RecordBatch`, a frame of Polars or pandas, or a dict of NumPy's arrays.
            schema: The types of what it gets. By default they are the source's own, or are inferred for each batch.

        >>> from_items([{"n": 1, "m": 2}]).map_batches(lambda batch: batch.select(["m"])).collect()
        [{'m': 2}]
        """
        arguments = as_function("map_batches", function), positive("batch_size", batch_size), check_format(format)
        node = self._node
        if schema is not None:
            node = as_batches(as_rows(node), {"chosen": columns_of(schema)}, batch_size)
        return Dataset(_batching.calling(as_batches(node, size=batch_size), batches.by_batch, *arguments))

    def select(self: "Dataset[Row]", *columns: str) -> "Dataset[Row]":
        """Only these columns of each row. Straight after a source, the others are not read.

        >>> from_items([{"n": 1, "m": 2}]).select("m").collect()
        [{'m': 2}]
        """
        names = column_names("select", columns[0] if len(columns) == 1 else columns)
        node = self._node
        if isinstance(node, Source) and (narrowed := node.with_columns(names)):
            return Dataset(narrowed)
        if not node.has_batches:
            node = Narrow(node, Operator(rows.selected, (names,)), sharing=sharing_of(node), traits=node.traits)
        if not node.fits_batches:
            return Dataset(node)
        # Rows that have types have columns even where there are none of them.
        node = as_batches(node)
        return Dataset(Narrow(node, Operator(batches.selected, (names,), False), traits=node.traits))

    def key_by(self, function: Callable[[T_co], K]) -> "Dataset[tuple[K, T_co]]":
        """Each item as the value of a pair, under the key that `function` returns for it.

        >>> from_items(["fig", "pear"]).key_by(len).collect()
        [(3, 'fig'), (4, 'pear')]
        """
        function = as_function("key_by", function)
        return self._calling(sharing_of(self._node), operators.keyed, self._peeking(function))

    def map_values(self: "Dataset[tuple[K, V]]", function: Callable[[V], U]) -> "Dataset[tuple[K, U]]":
        """Each pair, with what `function` returns in place of its value.

        >>> from_items([("a", "xy")]).map_values(len).collect()
        [('a', 2)]
        """
        function = as_function("map_values", function)
        return self._changeable()._calling(Sharing.ITS_FUNCTION, operators.with_mapped_values, function)

    def sample(self, fraction: float, seed: int | None = None) -> "Dataset[T_co]":
        """Each item with the chance `fraction`. The same seed and input give the same items, on any cluster.

        With no seed, one is chosen now, so each action on the result sees the same items.

        >>> 50 < from_items(range(1000)).sample(0.1, seed=7).count() < 150
        True
        """
        if isinstance(fraction, bool) or not isinstance(fraction, int | float) or not 0 <= fraction <= 1:
            advice = " There is no `withReplacement`: write sample(0.1)" if isinstance(fraction, bool) else ""
            raise ValueError(f"fraction must be a number from 0 to 1, not {fraction!r}.{advice}")
        draw = operators.Draw(fraction, int.from_bytes(os.urandom(8), "big") if seed is None else index(seed))
        return self._calling(sharing_of(self._node), operators.sampled, draw)._with_types_of(self)

    def zip_with_index(self) -> "Dataset[tuple[T_co, int]]":
        """Each item with its place, from 0. The items are stored first, and counted.

        >>> from_items("ab").zip_with_index().collect()
        [('a', 0), ('b', 1)]
        """
        stored, name = Once(as_rows(self._node)), name_side_input()
        sizes = Narrow(stored, Operator(operators.counted, (), is_per_item=False), calls_user=True)
        return Dataset(Narrow(stored, Operator(operators.indexed, (name,), False), {name: sizes}, calls_user=True))

    def union(self, *others: "Dataset[U]") -> "Dataset[T_co | U]":
        """The items of this dataset, and then those of the others.

        >>> from_items([1, 2]).union(from_items([2])).collect()
        [1, 2, 2]
        """
        nodes = [self._node, *map(_node_of, others)]
        return Dataset(Union(nodes if all(node.has_batches for node in nodes) else list(map(as_rows, nodes))))

    # Shuffles

    def reduce_by_key(
        self: "Dataset[tuple[K, V]]", function: Callable[[V, V], V], partitions: int | None = None
    ) -> "Dataset[tuple[K, V]]":
        """One pair for each key, whose values `function` has merged two at a time. It must be associative.

        >>> from_items([("a", 1), ("b", 2), ("a", 3)]).reduce_by_key(lambda x, y: x + y).collect()
        [('a', 4), ('b', 2)]
        """
        function = as_function("reduce_by_key", function)
        return self._shuffle("reduce_by_key", shuffles.Fold(function), partitions)

    def aggregate_by_key(
        self: "Dataset[tuple[K, V]]",
        zero: U,
        add: Callable[[U, V], U],
        merge: Callable[[U, U], U],
        partitions: int | None = None,
    ) -> "Dataset[tuple[K, U]]":
        """One pair for each key. `add` takes each value into a total that starts as a copy of `zero`.

        A key may have several such totals, which `merge` joins. So `zero` must add nothing, as 0 does to a sum.

        >>> pairs = from_items([("a", 1), ("a", 2), ("a", 1)])
        >>> pairs.aggregate_by_key(set(), lambda seen, n: seen | {n}, set.union).collect()
        [('a', {1, 2})]
        """
        start = take_item(zero), as_function("aggregate_by_key", add)
        return self._shuffle(
            "aggregate_by_key", shuffles.Fold(as_function("aggregate_by_key", merge), start), partitions
        )

    def cogroup(
        self: "Dataset[tuple[K, V]]", other: "Dataset[tuple[K, W]]", partitions: int | None = None
    ) -> "Dataset[tuple[K, tuple[list[V], list[W]]]]":
        """Each key of either dataset, with a list of its values in each. Both lists must fit in memory.

        >>> from_items([("a", 1), ("a", 2)]).cogroup(from_items([("b", "x")])).collect()
        [('a', ([1, 2], [])), ('b', ([], ['x']))]
        """
        if isinstance(partitions, Dataset):
            raise TypeError("cogroup takes one other dataset. For more, call it again on its result")
        return self._shuffle("cogroup", shuffles.Cogroup(), partitions, other)

    def group_by_key(
        self: "Dataset[tuple[K, V]]", sort_by: Callable[[V], object] | None = None, partitions: int | None = None
    ) -> "Dataset[tuple[K, Iterator[V]]]":
        """Each key, with an iterator of its values. That can be looped over once, and may be larger than memory.

        The values are in the order of what `sort_by` returns for them, and else in the order of the input.

        >>> from_items([("a", 3), ("a", 1)]).group_by_key(sort_by=lambda n: n).map_values(list).collect()
        [('a', [1, 3])]
        """
        if sort_by is not None:
            sort_by = as_function("the sort_by of group_by_key", sort_by)
        return self._shuffle("group_by_key", shuffles.GroupByKey(sort_by), partitions)

    @overload
    def join(
        self: "Dataset[tuple[K, V]]",
        other: "Dataset[tuple[K, W]]",
        how: Literal["inner"] = "inner",
        *,
        broadcast: bool = False,
        partitions: int | None = None,
    ) -> "Dataset[tuple[K, tuple[V, W]]]": ...

    @overload
    def join(
        self: "Dataset[tuple[K, V]]",
        other: "Dataset[tuple[K, W]]",
        how: Literal["left"],
        *,
        broadcast: bool = False,
        partitions: int | None = None,
    ) -> "Dataset[tuple[K, tuple[V, W | None]]]": ...

    @overload
    def join(
        self: "Dataset[tuple[K, V]]",
        other: "Dataset[tuple[K, W]]",
        how: Literal["right"],
        *,
        partitions: int | None = None,
    ) -> "Dataset[tuple[K, tuple[V | None, W]]]": ...

    @overload
    def join(
        self: "Dataset[tuple[K, V]]",
        other: "Dataset[tuple[K, W]]",
        how: Literal["outer"],
        *,
        partitions: int | None = None,
    ) -> "Dataset[tuple[K, tuple[V | None, W | None]]]": ...

    @overload
    def join(
        self: "Dataset[tuple[K, V]]",
        other: "Dataset[tuple[K, W]]",
        how: Literal["semi", "anti"],
        *,
        broadcast: bool = False,
        partitions: int | None = None,
    ) -> "Dataset[tuple[K, V]]": ...

    def join(
        self, other: "Dataset[Any]", how: str = "inner", *, broadcast: bool = False, partitions: int | None = None
    ) -> "Dataset[Any]":
        """`(key, (left, right))` for each pair of this dataset and each of `other` that have the same key.

        Args:
            how: `left`, `right` and `outer` keep the pairs of that side, or of both, that have no match, beside None.
                `semi` gives only this dataset's pairs that have a match, and `anti` those that have none.
            broadcast: Whether each task gets all of `other`, which must be small, so that nothing is shuffled.

        >>> from_items([("a", 1), ("b", 2)]).join(from_items([("a", "x")]), how="left").collect()
        [('a', (1, 'x')), ('b', (2, None))]
        """
        if how not in JOINS | SEMI_JOINS:
            raise ValueError(f"how must be one of {', '.join(JOINS | SEMI_JOINS)}, not {how!r}")
        keeps_left, keeps_right = JOINS.get(how, (False, False))
        name = name_side_input()
        shuffle = shuffles.Join(keeps_left, keeps_right)
        operator = Operator(tables.joined_with_table, (name, keeps_left))
        if how in SEMI_JOINS:
            other = Dataset(_node_of(other))._then(operators.without_values)
            shuffle = shuffles.SemiJoin(SEMI_JOINS[how])
            operator = Operator(tables.matched_with_table, (name, SEMI_JOINS[how]))
        if not broadcast:
            return self._shuffle("join", shuffle, partitions, other)
        if keeps_right:
            raise ValueError("a right or an outer join cannot broadcast: no task sees all of the left side")
        return Dataset(
            Narrow(as_rows(self._node), operator, {name: as_rows(_node_of(other))}, sharing=sharing_of(self._node))
        )

    def distinct(self, partitions: int | None = None) -> "Dataset[T_co]":
        """Each item once. The items must be of the types that a key can have.

        >>> from_items([2, 1, 2.0]).distinct().collect()
        [1, 2]
        """
        pairs = self._then(operators.as_pairs)
        return pairs._shuffle("distinct", shuffles.Fold(operators.keep_first), partitions)._then(operators.firsts)

    def sort_by(
        self, function: Callable[[T_co], object], ascending: bool = True, partitions: int | None = None
    ) -> "Dataset[T_co]":
        """The items in the order of the keys that `function` returns, across all partitions. Ties keep their order.

        >>> from_items(["pear", "fig"]).sort_by(len).collect()
        ['fig', 'pear']
        """
        function = as_function("sort_by", function)
        pairs = self._calling(Sharing.NOTHING, operators.with_sort_keys, self._peeking(function))
        # To share keys out, a sort looks at a sample first, which must not call the functions a second time.
        pairs = pairs if partitions == 1 else Dataset(Once(pairs._node))
        return pairs._shuffle("sort_by", shuffles.Sort(ascending), partitions)._with_types_of(self)

    def repartition(self, partitions: int | None = None, by: Names = None) -> "Dataset[T_co]":
        """The same items in this many partitions, and so tasks and files. By default their size decides.

        Without `by`, they are dealt out evenly. With it, rows that are equal in those columns share a partition.

        >>> from_items(range(6), 1).repartition(3).map_partitions(lambda items: [len(list(items))]).collect()
        [2, 2, 2]
        """
        if partitions is not None:
            positive("partitions", partitions)
        if by is None and not self._node.has_batches:
            return self._shuffle("repartition", shuffles.Repartition(), partitions)._with_types_of(self)
        key = [] if by is None else column_names("by", by)
        return Dataset(_batching.repartitioned(self._node, key, partitions))

    def map_groups(
        self: "Dataset[Row]",
        by: str | Iterable[str],
        function: Callable[..., Any],
        format: Format = "arrow",
        sort_by: SortBy | None = None,
    ) -> "Dataset[Row]":
        """The rows that `function` returns or yields for each table of all the rows that are equal in the columns `by`.

        Those are in the order of the input, or of `sort_by`: columns, each as a name or as `(name, "descending")`. See
        `map_batches` for the rest.

        >>> rows = from_items([{"user": "a", "n": 2}, {"user": "a", "n": 1}])
        >>> rows.map_groups("user", lambda group: group.slice(0, 1), sort_by="n").collect()
        [{'user': 'a', 'n': 1}]
        """
        key, function = column_names("map_groups", by), as_function("map_groups", function)
        return Dataset(_batching.grouped(self._node, key, function, check_format(format), sort_by))

    def limit(self, count: int) -> "Dataset[T_co]":
        """The first items, in one partition. No task reads more of a source than that many.

        >>> from_items(range(1000)).limit(2).collect()
        [0, 1]
        """
        # Even a result with no rows has columns, which only reading shows.
        firsts = self._limited(1 if count == 0 else positive("count", count))
        together = firsts.repartition(1)
        assert isinstance(together._node, Shuffled)
        together._node.name = "limit"
        return together._limited(count)

    def broadcast(self: "Dataset[Row]") -> Broadcast:
        """For `zip_partitions`, which gives all of it to every call. It must be small."""
        return Broadcast(self._node)

    # Actions

    def collect(self, *, max_bytes: int | None = None) -> list[T_co]:
        """All the items, partition by partition.

        It is an error if their pickles pass `max_bytes`: by default 1 GiB, or a tenth of this machine's memory.
        """
        return _actions.collect("collect", self._node, max_bytes)

    def take(self, count: int) -> list[T_co]:
        """The first items. Unless the chain has a shuffle, only as much input is read as they need.

        >>> from_items(range(1000)).take(2)
        [0, 1]
        """
        return [] if count == 0 else _actions.take("take", self._node, positive("count", count))[0]

    def count(self) -> int:
        """How many items there are.

        >>> from_items("abc").count()
        3
        """
        return _actions.count(_without_columns(self._node))

    @overload
    def count_by(self, function: Callable[[T_co], K]) -> Counter[K]: ...

    @overload
    def count_by(self, function: str) -> Counter[Any]: ...

    def count_by(self, function: Callable[[T_co], Any] | str) -> Counter[Any]:
        """How many items have each key that `function` returns, or each value of the column that it names.

        A row that lacks that column counts as None.

        >>> from_items(["fig", "kiwi", "pear"]).count_by(len)
        Counter({4: 2, 3: 1})
        """
        if isinstance(function, str):
            ones = self._then(operators.with_ones_by_column, function)
        else:
            ones = self._changeable()._calling(Sharing.NOTHING, operators.with_ones, as_function("count_by", function))
        totals = _actions.collect("count_by", ones._shuffle("count_by", shuffles.Fold(add), None)._node)
        if isinstance(function, str):
            if totals and not any(has_column for (has_column, _), _ in totals):
                raise Error(f"no row has the column {function!r}. `schema()` shows those that there are")
            totals = [(value, count) for (_, value), count in totals]
        counts: Counter[Any] = Counter()
        for key, count in totals:
            counts[key] += count
        return counts

    def reduce(self, function: Callable[[Any, Any], Any]) -> T_co:
        """All the items, merged two at a time and in their order by `function`, which must be associative.

        >>> from_items([1, 2, 3]).reduce(lambda x, y: x + y)
        6
        """
        merge = as_function("reduce", function)
        totals = self._calling(Sharing.NOTHING, operators.folded, merge, is_per_item=False)
        if not (collected := _actions.collect("reduce", totals._node)):
            raise ValueError("reduce needs at least one item, and the dataset is empty")
        total: T_co = reduce(merge.__wrapped__() if isinstance(merge, operators.Built) else merge, collected)
        return total

    def schema(self, *, whole: bool = False) -> Columns:
        """A dict of each column's type. Shown, it says what was read to find them. Items that are no rows are `item`.

        Parquet, Delta and Iceberg declare their types. Other rows are judged by the first, unless `whole` is true.

        >>> dict(from_items([{"n": 1}, {"n": "2", "tags": ["a"]}]).schema())
        {'n': 'int | string', 'tags': 'list<string>'}
        """
        return _exploring.schema(self._node, whole)

    def show(self, n: int = 10) -> None:
        """Prints a table of the first `n` items, and what was read for them. A notebook gets HTML.

        >>> from_items([{"user": "ada", "visits": 2}]).show()
        user   visits
        -----  ------
        'ada'  2
        That is the only row.
        """
        _exploring.show(self._node, not_negative("n", n))

    def explain(self) -> None:
        """Prints the stages that an action would run, with their operators. It runs nothing.

        >>> from_items("aba").distinct().explain()
        Stage 1
          from_items
          shuffle for distinct
        """
        print(_describe.plan(cut(as_rows(self._node), sinks.Blocks())))

    def top(self, count: int, key: Callable[[T_co], object] | None = None) -> list[T_co]:
        """The largest items, or those with the largest keys, in the order of `sort_by` and the largest first.

        >>> from_items([3, 9, 5]).top(2)
        [9, 5]
        """
        if count == 0:
            return []
        key = key and self._peeking(as_function("top", key))
        candidates = self._then(operators.largest, positive("count", count), key, is_per_item=False)
        ranked = heapq.nlargest(count, _actions.collect("top", candidates._node), key=itemgetter(0))
        return [item for _, item in ranked]

    def to_arrow(self, *, max_bytes: int | None = None) -> Any:
        """All the rows, as a `pyarrow.Table`. It refuses more than `max_bytes`, or a quarter of this machine's memory.

        >>> from_items([{"n": 1}, {"n": 2}]).to_arrow().to_pydict()
        {'n': [1, 2]}
        """
        return self._to_table("arrow", max_bytes)

    def to_polars(self, *, max_bytes: int | None = None) -> Any:
        """The same, as a `polars.DataFrame`."""
        return self._to_table("polars", max_bytes)

    def to_pandas(self, *, max_bytes: int | None = None) -> Any:
        """The same, as a `pandas.DataFrame`. A column of integers that has nulls stays one of integers."""
        return self._to_table("pandas", max_bytes)

    def iter_batches(self) -> Iterator[Any]:
        """All the rows, as each `pyarrow.RecordBatch` in turn. The others wait on this machine's disk.

        >>> sum(len(batch) for batch in from_items([{"n": 1}, {"n": 2}]).iter_batches())
        2
        """
        from ._task.frames import Arrow

        return (Arrow().batch(piece) for piece in _actions.each_piece(self._node) if piece[2])

    def persist(self) -> "Dataset[T_co]":
        """Runs the chain now, and returns a dataset that reads the stored items. Use it in loops, and for reuse.

        They are deleted when nothing refers to that dataset, or when the client is closed.
        """
        return self if isinstance(self._node, Stored) else Dataset(_actions.persist(self._node))

    def unpersist(self) -> None:
        """Deletes at once the items of a dataset that `persist` returned."""
        if isinstance(self._node, Stored):
            self._node.release()
            self._node.connection.delete_unused()

    def __repr__(self) -> str:
        return f"<mayflow.Dataset: {_describe.chain(self._node)}>"

    def __reduce__(self) -> str:
        raise TypeError("a Dataset cannot be used in a task: `collect` it first, or `join` with it")

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(f"a Dataset has no {name!r}. {advice_on(name, dir(Dataset))}")

    def _peeking(self, function: Callable[[Any], U]) -> Callable[[Any], U]:
        """For a function that looks at an item which then goes on, with any group in it."""
        return partial(groups.peek, function) if follows_grouping(self._node) else function

    def _then(
        self, apply: Callable[..., Iterator[Any]], *arguments: object, is_per_item: bool = True
    ) -> "Dataset[Any]":
        return Dataset(Narrow(as_rows(self._node), Operator(apply, arguments, is_per_item)))

    def _calling(
        self, sharing: Sharing, apply: Callable[..., Iterator[Any]], *arguments: object, is_per_item: bool = True
    ) -> "Dataset[Any]":
        """For an operator that calls a function of the user's."""
        operator = Operator(apply, arguments, is_per_item)
        return Dataset(Narrow(as_rows(self._node), operator, calls_user=True, sharing=sharing))

    def _with_types_of(self, source: "Dataset[Any]") -> "Dataset[Any]":
        """For a new dataset that has the rows of `source` unchanged."""
        self._node.traits = as_rows(source._node).traits
        return self

    def _limited(self, count: int) -> "Dataset[Any]":
        """The first items of each partition."""
        if not self._node.has_batches:
            return self._then(operators.limited, count, is_per_item=False)._with_types_of(self)
        return Dataset(Narrow(self._node, Operator(batches.limited, (count,), False), traits=self._node.traits))

    def _to_table(self, format: str, max_bytes: int | None) -> Any:
        from ._task import frames

        pieces = _actions.pieces_of(f"to_{format}", self._node, max_bytes)
        return frames.FORMATS[format]().table(pieces) if pieces else frames.without_columns(format)

    def _changeable(self) -> "Dataset[Any]":
        """For a function that may change an item, which no other item must show."""
        is_shared = sharing_of(self._node) == Sharing.OTHER_ITEMS
        return self._then(operators.copied, copies.data_copy) if is_shared else self

    def _keepable(self) -> "Dataset[Any]":
        """For a function that may also keep an item while the next are made."""
        is_shared = sharing_of(self._node) != Sharing.NOTHING
        return self._then(operators.copied, copies.lasting_copy) if is_shared else self

    def _shuffle(
        self, name: str, shuffle: shuffles.Shuffle, partitions: int | None, *others: "Dataset[Any]"
    ) -> "Dataset[Any]":
        if partitions is not None:
            positive("partitions", partitions)
        return Dataset(Shuffled(name, [as_rows(_node_of(each)) for each in (self, *others)], shuffle, partitions))


def zip_partitions(
    function: Callable[..., Any], *datasets: Dataset[Row] | Broadcast, format: Format = "arrow"
) -> Dataset[Row]:
    """The rows that `function` returns or yields for each partition. It gets one whole table of that for each dataset.

    Give datasets that each end in `repartition(by=...)`, so that equal keys meet, or one dataset that does not. Any
    number may end in `broadcast()`. If all do, there is one call. See `Dataset.map_batches` for the rest.

    >>> orders = from_items([{"id": 1, "user": "ada"}]).repartition(by="id")
    >>> items = from_items([{"order": 1, "cost": 5}]).repartition(by="order")
    >>> zip_partitions(lambda orders, items: orders.join(items, "id", "order"), orders, items).collect()
    [{'id': 1, 'user': 'ada', 'cost': 5}]
    """
    if not datasets:
        raise ValueError("zip_partitions needs at least one dataset")
    nodes = [each if isinstance(each, Broadcast) else _node_of(each) for each in datasets]
    return Dataset(_batching.zipped(as_function("zip_partitions", function), nodes, check_format(format)))


def _without_columns(node: Node) -> Node:
    """For counting. Parquet's columns need not be read for that, unless they were named, and so must be there."""
    if isinstance(node, Source) and node.is_parquet() and node.decoding["rows"] is None:
        return node.with_columns([]) or node
    return node


def _node_of(dataset: object) -> Node:
    if isinstance(dataset, Broadcast):
        raise TypeError("only zip_partitions takes what `broadcast` returns. Give `join` broadcast=True instead")
    if not isinstance(dataset, Dataset):
        raise TypeError(f"a Dataset is needed, not {type(dataset).__name__}. `mayflow.from_items` makes one of a list")
    return dataset._node
