"""What to write in place of a method of PySpark's RDDs."""

from collections.abc import Container

INSTEAD = {
    "aggregateByKey": "map_values(...).reduce_by_key(f)",
    "cache": "stored = dataset.persist()",
    "coalesce": "repartition(n)",
    "collectAsMap": "dict(dataset.collect())",
    "combineByKey": "map_values(...).reduce_by_key(f)",
    "countByKey": "map_values(lambda _: 1).reduce_by_key(operator.add).collect()",
    "first": "take(1)[0]",
    "foldByKey": "reduce_by_key(f)",
    "fullOuterJoin": 'join(other, how="outer")',
    "groupBy": "key_by(f).group_by_key()",
    "keys": "map(lambda pair: pair[0])",
    "leftOuterJoin": 'join(other, how="left")',
    "reduce": "key_by(lambda _: None).reduce_by_key(f).collect()",
    "rightOuterJoin": 'join(other, how="right")',
    "saveAsTextFile": "write_text(path)",
    "sortByKey": "sort_by(lambda pair: pair[0])",
    "sum": "sum(dataset.map_partitions(lambda items: [sum(items)]).collect())",
    "values": "map(lambda pair: pair[1])",
}


def advice_on(name: str, methods: Container[str]) -> str:
    snake_case = "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)
    if snake_case in methods:
        return f"It is `{snake_case}` here"
    return f"Write `{INSTEAD[name]}`" if name in INSTEAD else "See `help(mayflow.Dataset)`"
