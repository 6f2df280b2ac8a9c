"""What to write in place of a method of PySpark's RDDs."""

from collections.abc import Container

VALUES = "map(lambda pair: pair[1])"
MEAN = "mean = dataset.reduce(operator.add) / dataset.count()"
SQUARES = f"{MEAN}`, and then `squares = dataset.map(lambda x: (x - mean) ** 2).reduce(operator.add)"
NUMBERED = "zip_with_index().map(lambda pair: pair[::-1])"
SUM = "union(mayflow.from_items([0])).reduce(operator.add)"
AGGREGATE = "dict(dataset.key_by(lambda _: 0).aggregate_by_key(zero, add, merge).collect()).get(0, zero)"
AS_PAIRS = "map(lambda x: (x, 0))"
INSTEAD = {
    "aggregate": AGGREGATE,
    "cache": "stored = dataset.persist()",
    "cartesian": f"key_by(lambda _: 0).join(other.key_by(lambda _: 0), broadcast=True).{VALUES}",
    "checkpoint": "stored = dataset.persist()",
    "coalesce": "repartition(n)",
    "collectAsMap": "dict(dataset.collect())",
    "collectWithJobGroup": "collect()",
    "combineByKey": "map_values(create).reduce_by_key(merge)",
    "countApprox": "count()",
    "countApproxDistinct": "distinct().count()",
    "countByKey": "count_by(lambda pair: pair[0])",
    "countByValue": "count_by(lambda item: item)",
    "first": "take(1)[0]",
    "flatMapValues": "flat_map(lambda pair: [(pair[0], value) for value in f(pair[1])])",
    "fold": "union(mayflow.from_items([zero])).reduce(f)",
    "foldByKey": "aggregate_by_key(zero, f, f)",
    "foreach": "map(f).count()",
    "foreachPartition": "map_partitions(lambda items: [f(items)]).count()",
    "fullOuterJoin": 'join(other, how="outer")',
    "getNumPartitions": "map_partitions(lambda _: [None]).count()",
    "glom": "map_partitions(lambda items: [list(items)])",
    "groupBy": "key_by(f).group_by_key()",
    "groupWith": "cogroup(other)",
    "histogram": "count_by(lambda x: bisect.bisect(edges, x))",
    "intersection": f'{AS_PAIRS}.join(other.{AS_PAIRS}, how="semi").map(lambda p: p[0]).distinct()',
    "isEmpty": "not dataset.take(1)",
    "keys": "map(lambda pair: pair[0])",
    "leftOuterJoin": 'join(other, how="left")',
    "localCheckpoint": "stored = dataset.persist()",
    "lookup": f"filter(lambda pair: pair[0] == key).{VALUES}.collect()",
    "mapPartitionsWithIndex": "zip_with_index()` to number items, or `map_partitions(f)",
    "mapPartitionsWithSplit": "zip_with_index()` to number items, or `map_partitions(f)",
    "max": "top(1)[0]",
    "mean": MEAN,
    "meanApprox": MEAN,
    "min": "reduce(min)",
    "partitionBy": "group_by_key(partitions=n)`, or for rows `repartition(n, by=column)",
    "pipe": "map_partitions(f)`, where `f` gives its items to `subprocess.run",
    "randomSplit": "drawn = dataset.key_by(lambda _: random.random()).persist()`, and for each share a `filter(...)",
    "reduceByKeyLocally": "dict(dataset.reduce_by_key(f).collect())",
    "repartitionAndSortWithinPartitions": "group_by_key(sort_by=f)",
    "rightOuterJoin": 'join(other, how="right")',
    "sampleByKey": "filter(lambda pair: random.random() < fractions[pair[0]])",
    "sampleStdev": f"{SQUARES}`, and `(squares / (dataset.count() - 1)) ** 0.5",
    "sampleVariance": f"{SQUARES}`, and `squares / (dataset.count() - 1)",
    "saveAsPickleFile": "write_parquet(path)`, or within one script `persist()",
    "saveAsTextFile": "write_text(path)",
    "sortByKey": "sort_by(lambda pair: pair[0])",
    "stats": SQUARES,
    "stdev": f"{SQUARES}`, and `(squares / dataset.count()) ** 0.5",
    "subtract": f'{AS_PAIRS}.join(other.{AS_PAIRS}, how="anti").map(lambda pair: pair[0])',
    "subtractByKey": 'join(other, how="anti")',
    "sum": SUM,
    "sumApprox": SUM,
    "takeOrdered": "sort_by(key).take(n)",
    "takeSample": "top(n, key=lambda _: random.random())",
    "toDF": "to_polars()`, `to_pandas()` or `map_batches(f)",
    "toDebugString": "explain()",
    "toLocalIterator": "iter(dataset.collect())`, or for rows `iter_batches()",
    "treeAggregate": AGGREGATE,
    "treeReduce": "reduce(f)",
    "values": VALUES,
    "variance": f"{SQUARES}`, and `squares / dataset.count()",
    "zip": f"{NUMBERED}.join(other.{NUMBERED}).sort_by(lambda pair: pair[0]).{VALUES}",
    "zipWithUniqueId": "zip_with_index()",
}
HADOOP_FORMATS = "Write `write_parquet(path)`, `write_json`, `write_csv` or `write_text`. Hadoop's formats are not used"
NO_STORAGE = "Leave it out. `persist` stores a dataset at once, in the store, and returns the one that reads it"
NO_NAMES = 'Name jobs with `Client(settings={"mapreduce.job.name": name})`. A write returns a `Job`, which has an `id`'
NO_RESOURCES = "Leave it out. Every task has one slot, whose memory is the worker's"
OTHERWISE = {
    **dict.fromkeys(["saveAsHadoopDataset", "saveAsHadoopFile", "saveAsSequenceFile"], HADOOP_FORMATS),
    **dict.fromkeys(["saveAsNewAPIHadoopDataset", "saveAsNewAPIHadoopFile"], HADOOP_FORMATS),
    **dict.fromkeys(["getCheckpointFile", "getStorageLevel", "isCheckpointed", "isLocallyCheckpointed"], NO_STORAGE),
    **dict.fromkeys(["id", "name", "setName"], NO_NAMES),
    **dict.fromkeys(["getResourceProfile", "withResources"], NO_RESOURCES),
    "barrier": "Tasks never wait for each other. Write each round as a shuffle, and `persist` it",
    "cleanShuffleDependencies": "Leave it out. A job's shuffles are deleted when it ends",
    "context": "Write `mayflow.Client(...)`, or nothing: sources such as `mayflow.read_text` need no context",
}


def advice_on(name: str, methods: Container[str]) -> str:
    snake_case = "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)
    if snake_case in methods:
        return f"It is `{snake_case}` here"
    advice = {known: f"Write `{instead}`" for known, instead in INSTEAD.items()} | OTHERWISE
    by_letters = {known.lower(): text for known, text in advice.items()}
    return by_letters.get(name.replace("_", "").lower(), "See `help(mayflow.Dataset)`")
