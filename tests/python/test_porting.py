"""The operators that come from PySpark give what plain lists do. `beside_pyspark.py` compares them with its own."""

import bisect
import operator
import random
import re
import statistics
from collections import Counter

import pytest
from conftest import TINY, failure_of, write

import mayflow

# The public methods of PySpark 4's RDD.
RDD_METHODS = """
    aggregate aggregateByKey barrier cache cartesian checkpoint cleanShuffleDependencies coalesce cogroup collect
    collectAsMap collectWithJobGroup combineByKey context count countApprox countApproxDistinct countByKey countByValue
    distinct filter first flatMap flatMapValues fold foldByKey foreach foreachPartition fullOuterJoin getCheckpointFile
    getNumPartitions getResourceProfile getStorageLevel glom groupBy groupByKey groupWith histogram id intersection
    isCheckpointed isEmpty isLocallyCheckpointed join keyBy keys leftOuterJoin localCheckpoint lookup map mapPartitions
    mapPartitionsWithIndex mapPartitionsWithSplit mapValues max mean meanApprox min name partitionBy persist pipe
    randomSplit reduce reduceByKey reduceByKeyLocally repartition repartitionAndSortWithinPartitions rightOuterJoin
    sample sampleByKey sampleStdev sampleVariance saveAsHadoopDataset saveAsHadoopFile saveAsNewAPIHadoopDataset
    saveAsNewAPIHadoopFile saveAsPickleFile saveAsSequenceFile saveAsTextFile setName sortBy sortByKey stats stdev
    subtract subtractByKey sum sumApprox take takeOrdered takeSample toDF toDebugString toLocalIterator top
    treeAggregate treeReduce union unpersist values variance withResources zip zipWithIndex zipWithUniqueId
"""


def advice_on(name):
    with pytest.raises(AttributeError) as caught:
        getattr(mayflow.from_items([]), name)
    return str(caught.value)


def test_each_method_of_an_rdd_exists_or_says_what_to_write():
    missing = [name for name in RDD_METHODS.split() if not hasattr(mayflow.Dataset, name)]
    assert len(missing) > 80 and [name for name in missing if "help(" in advice_on(name)] == []
    assert "count_by(" in advice_on("count_by_value")


def test_the_advice_runs(client):
    numbers, others = [3, 1, 4, 1, 5], [1, 5, 9, 2, 6]
    names = {"mayflow": mayflow, "operator": operator, "bisect": bisect, "f": operator.add, "zero": 0, "edges": [2, 4]}
    names |= {"dataset": mayflow.from_items(numbers), "other": mayflow.from_items(others)}
    expected = {
        "cartesian": sorted((a, b) for a in numbers for b in others),
        "fold": 14,
        "histogram": {0: 2, 1: 1, 2: 2},
        "intersection": [1, 5],
        "min": 1,
        "sum": 14,
        "subtract": [3, 4],
        "zip": sorted(zip(numbers, others, strict=True)),
        "sampleStdev": pytest.approx(statistics.stdev(numbers)),
        "variance": pytest.approx(statistics.pvariance(numbers)),
    }
    for name, wanted in expected.items():
        *steps, last = re.findall(r"`(.*?)`", advice_on(name))
        exec("\n".join(steps), names)
        result = eval(last if steps else f"dataset.{last}", names)
        assert (sorted(result.collect()) if isinstance(result, mayflow.Dataset) else result) == wanted, name


@pytest.mark.parametrize("seed", range(3))
def test_keyed_operators_give_what_lists_do(seed):
    chance = random.Random(seed)
    keys = [None, "a", (1, "b"), *range(30)]
    left = [(chance.choice(keys[:25]) if n % 2 else 7, [n]) for n in range(chance.choice([50, 6000]))]
    right = [(chance.choice(keys[5:]) if n % 2 else 7, n) for n in range(chance.choice([20, 3000]))]

    def values_of(pairs, key):
        return [value for other, value in pairs if other == key]

    def append(seen, value):
        seen.append(value)
        return seen

    with mayflow.Client(settings=TINY):
        lefts, rights = mayflow.from_items(left), mayflow.from_items(right, 3)
        cogrouped = {key: (values_of(left, key), values_of(right, key)) for key, _ in left + right}
        assert dict(lefts.cogroup(rights, 3).collect()) == cogrouped
        aggregated = lefts.aggregate_by_key([], append, operator.iadd, 2)
        assert dict(aggregated.collect()) == {key: values_of(left, key) for key, _ in left}
        for how, broadcast in [("semi", False), ("semi", True), ("anti", False), ("anti", True)]:
            kept = [pair for pair in left if (pair[0] in dict(right)) == (how == "semi")]
            assert sorted(lefts.join(rights, how, broadcast=broadcast).collect(), key=lambda it: it[1]) == kept
        assert lefts.count_by(lambda pair: pair[0]) == Counter(key for key, _ in left)
        assert lefts.map(lambda pair: pair[1]).reduce(operator.iadd) == list(range(len(left)))


def test_zip_with_index_follows_the_order_of_the_items_through_empty_partitions_and_joins(client):
    numbers = mayflow.from_items(range(100)).filter(lambda n: not 20 <= n < 70)
    wanted = [(n, place) for place, n in enumerate(n for n in range(100) if not 20 <= n < 70)]
    assert numbers.zip_with_index().collect() == wanted
    assert numbers.sort_by(lambda n: -n, partitions=3).zip_with_index().take(2) == [(99, 0), (98, 1)]
    joined = numbers.key_by(int).join(numbers.zip_with_index())
    assert sorted(joined.map(lambda pair: pair[1]).collect()) == wanted
    assert mayflow.from_items([]).zip_with_index().collect() == []


def test_reduce_refuses_an_empty_dataset(client):
    with pytest.raises(ValueError, match="empty"):
        mayflow.from_items([1]).filter(lambda _: False).reduce(max)


def test_a_sample_is_the_same_however_it_is_run_and_used():
    write("in", "".join(f"{n}\n" for n in range(20_000)))
    small = {"mapreduce.input.fileinputformat.split.maxsize": 20_000}

    def sample(seed=5, **options):
        return mayflow.read_text("in", **options).map(int).sample(0.1, seed)

    with mayflow.Client(settings=small, slots=1):
        chosen = sample().collect()
        assert 1800 < len(chosen) < 2200 and len({b - a for a, b in zip(chosen, chosen[1:], strict=False)}) > 20
        assert sample(6).collect() != chosen
        unseeded = sample(None)
        assert unseeded.collect() == unseeded.collect() != sample(None).collect()
    with mayflow.Client(settings=small | {"mayflow.map.share": True, "mayflow.bad.records.max": 1}, slots=12):
        assert sample().collect() == chosen and sample().take(500) == chosen[:500]
        everything = mayflow.read_text("in").map(int)
        assert everything.union(sample()).collect()[20_000:] == chosen
        joined = everything.key_by(int).join(sample().key_by(int))
        assert sorted(joined.map(lambda pair: pair[0]).collect()) == chosen


def test_a_sample_in_pysparks_words_is_refused():
    with pytest.raises(ValueError, match="withReplacement"):
        mayflow.from_items([1]).sample(False, 0.1)


def test_a_row_that_lacks_the_column_of_count_by_counts_as_none(client):
    write("in", '{"a": 1, "b": "x"}\n{"a": 2, "b": null}\n{"a": 3}\n')
    rows = mayflow.read_json("in", max_bad_records=9)
    assert rows.count_by("b") == {"x": 1, None: 2}
    assert "no row has the column 'c'" in failure_of(lambda: rows.count_by("c"))
