"""Seeded chains of operators on Mayflow and on PySpark. `tests/by-hand/pyspark` runs this."""

import os
import random
import sys
from operator import add

import pyspark

import mayflow
from mayflow._porting import advice_on


def total(values):
    return sum(values or [])


def steps(key_count):
    """Each is Mayflow's and then PySpark's. It takes two datasets of pairs of a key and a number, and gives one."""
    same = [
        lambda a, _: a.map(lambda pair: (pair[1] % key_count, pair[1] + 1)),
        lambda a, _: a.filter(lambda pair: pair[1] % 3),
        lambda a, b: a.union(b),
        lambda a, _: a.distinct(),
        lambda a, b: a.cogroup(b).map(lambda pair: (pair[0], total(pair[1][0]) - 2 * total(pair[1][1]))),
        lambda a, b: a.join(b.distinct()).map(lambda pair: (pair[0], pair[1][0] - pair[1][1])).distinct(),
    ]
    zero, count, merge = (0, 0), lambda at, n: (at[0] + 1, at[1] + n), lambda x, y: (x[0] + y[0], x[1] + y[1])

    def joined(pair):
        return pair[0], (pair[1][0] or 0) + 2 * (pair[1][1] or 0)

    def ranked(pair):
        return pair[0][0], pair[1]

    return [
        *((step, step) for step in same),
        (lambda a, _: a.reduce_by_key(add), lambda a, _: a.reduceByKey(add)),
        (lambda a, _: a.group_by_key().map_values(max), lambda a, _: a.groupByKey().mapValues(max)),
        (
            lambda a, _: a.aggregate_by_key(zero, count, merge).map(joined),
            lambda a, _: a.aggregateByKey(zero, count, merge).map(joined),
        ),
        (
            lambda a, b: a.join(b.reduce_by_key(min), "outer").map(joined),
            lambda a, b: a.fullOuterJoin(b.reduceByKey(min)).map(joined),
        ),
        (lambda a, b: a.join(b, "anti"), lambda a, b: a.subtractByKey(b)),
        (lambda a, b: a.join(b, "semi"), lambda a, b: a.subtractByKey(a.subtractByKey(b))),
        (
            lambda a, _: a.sort_by(repr).zip_with_index().map(ranked),
            lambda a, _: a.sortBy(repr).zipWithIndex().map(ranked),
        ),
        (
            lambda a, _: a.flat_map(lambda pair: [pair] * (pair[1] % 3)),
            lambda a, _: a.flatMap(lambda pair: [pair] * (pair[1] % 3)),
        ),
    ]


def compare(spark, seed):
    chance = random.Random(seed)
    keys = [None, "a", "b", (1, "a"), *range(chance.choice([3, 40]))]
    lists = [[(chance.choice(keys), chance.randrange(50)) for _ in range(chance.choice([1, 30, 200]))] for _ in "ab"]
    ours, theirs = ([make(each, 2) for each in lists] for make in (mayflow.from_items, spark.parallelize))
    for _ in range(chance.randint(2, 4)):
        step, other = chance.choice(steps(len(keys))), chance.randrange(len(ours))
        for datasets, apply in zip((ours, theirs), step, strict=True):
            datasets.append(apply(datasets[-1], datasets[other]))
    mine, its = ours[-1], theirs[-1].cache()
    assert sorted(mine.collect(), key=repr) == sorted(its.collect(), key=repr), seed
    assert mine.count_by(lambda pair: pair[0]) == its.countByKey(), seed
    if its.count():
        assert mine.map(lambda pair: pair[1]).reduce(add) == its.values().reduce(add), seed


if __name__ == "__main__":
    os.environ["PYSPARK_PYTHON"] = sys.executable
    settings = pyspark.SparkConf().setAll([("spark.ui.enabled", "false"), ("spark.default.parallelism", "2")])
    with pyspark.SparkContext("local[2]", conf=settings) as context:
        for number in range(int(sys.argv[1])):
            compare(context, number)
        public = {
            name for name in dir(context.parallelize([])) if name[0] != "_" and name not in vars(context.emptyRDD())
        }
    unknown = [
        it for it in public if not hasattr(mayflow.Dataset, it) and "help(" in advice_on(it, dir(mayflow.Dataset))
    ]
    assert not unknown, unknown
    print(f"{sys.argv[1]} chains agree, and all {len(public)} methods of an RDD exist or have advice")
