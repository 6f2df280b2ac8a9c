"""The operators of batches, with each library."""

import json
import math
import os
import random
import subprocess
import sys
from datetime import date, datetime, timezone
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import ROOT, command, failure_of, run_script, script_variables, stages_of, write

import mayflow

FORMATS = ["arrow", "polars", "pandas", "numpy"]
TABLE = pa.table(
    {
        "id": pa.array([2**53 + 1, None, 3]),
        "small": pa.array([1, 2, 3], pa.int32()),
        "ratio": pa.array([0.5, None, 0.25], pa.float32()),
        "flag": [True, None, False],
        "text": ["é", None, ""],
        "day": [date(2026, 1, 5), None, date(1969, 12, 31)],
        "at": pa.array([1, None, 2 * 10**18], pa.timestamp("ns", "Europe/Paris")),
        "cost": pa.array([Decimal("1.50"), None, Decimal("-2")], pa.decimal128(9, 2)),
        "tags": [["a"], None, []],
        "scores": pa.array([{"a": 1}, {"b": None}, {}], pa.map_(pa.string(), pa.int16())),
        "unset": pa.nulls(3, pa.decimal128(18, 2)),
    }
)


def numbers(count, partitions=2):
    return mayflow.from_arrow(pa.table({"n": range(count), "k": [n % 7 for n in range(count)]}), partitions)


def sizes(table):
    return {"rows": [len(table)]}


@pytest.mark.parametrize("format", FORMATS)
def test_no_value_changes_on_its_way_through_a_library(client, format):
    kinds = {"arrow": pa.RecordBatch, "polars": pl.DataFrame, "pandas": pd.DataFrame, "numpy": dict}

    def same(batch):
        assert isinstance(batch, kinds[format])
        return batch

    result = mayflow.from_arrow(TABLE, 1).map_batches(same, format).to_arrow()
    assert result.schema.types == TABLE.schema.types and result.equals(TABLE)


def test_an_index_of_pandas_is_kept_unless_it_numbers_the_rows(client):
    def result(function):
        return mayflow.zip_partitions(function, numbers(3, 1).select("n"), format="pandas").collect()

    assert result(lambda it: it[it.n > 1]) == [{"n": 2}]
    assert result(lambda it: it.agg(["min", "max"])) == [{"index": "min", "n": 0}, {"index": "max", "n": 2}]
    assert "several levels" in failure_of(lambda: result(lambda it: it.groupby(it.n > 0).agg(["sum"])))


def test_a_function_may_return_or_yield_any_kind_of_table(client):
    def each_kind(batch):
        table = pa.Table.from_batches([batch.select(["n"])])
        yield from (table, table.to_batches()[0], pl.from_arrow(table), pl.from_arrow(table).lazy(), table.to_pandas())
        yield duckdb.from_arrow(table)
        yield from (
            {"n": column} for column in ([0, 1], np.arange(2), table["n"], pl.Series([0, 1]), pd.Series([0, 1]))
        )
        yield table.to_pandas().set_index("n")

    assert [row["n"] for row in numbers(2, 1).map_batches(each_kind).collect()] == [0, 1] * 12
    for result, said in [(None, "must return or yield"), ({"n": 1}, "in a list"), ({"n": [1], "m": []}, "lengths")]:
        assert said in failure_of(numbers(1).map_batches(lambda _, result=result: result).collect)


def test_a_matrix_is_a_column_of_vectors(client):
    vectors = numbers(3, 1).map_batches(lambda batch: {"v": np.outer(batch["n"], [1, 2]).astype("float32")}, "numpy")
    assert vectors.to_arrow()["v"].type == pa.list_(pa.float32(), 2)
    assert vectors.map_batches(lambda batch: {"sum": batch["v"].sum(axis=1)}, "numpy").to_arrow()[
        "sum"
    ].to_pylist() == [0, 3, 6]


def test_batches_have_the_size_that_is_asked_for_across_files(client):
    for name in "abc":
        pq.write_table(pa.table({"n": range(5)}), write(f"in/{name}.parquet", b""), row_group_size=3)
    rows = mayflow.read_parquet("in")
    for dataset in (rows, rows.filter(bool), rows.repartition(1)):
        assert [row["rows"] for row in dataset.map_batches(sizes, batch_size=4).collect()] == [4, 4, 4, 3]
    again = rows.map_batches(lambda batch: batch).map_batches(sizes, batch_size=6)
    assert [row["rows"] for row in again.collect()] == [6, 6, 3]


def test_keys_meet_by_value(client):
    def side(values, kind):
        return mayflow.from_arrow(pa.table({"key": pa.array(values).cast(kind)})).repartition(5, by="key")

    def shared(left, right):
        return {"same": [sorted(map(str, left["key"].to_pylist())) == sorted(map(str, right["key"].to_pylist()))]}

    ints, texts = [*range(40), None], [*"abcdefghijk", None]
    dictionary = pa.dictionary(pa.int8(), pa.string())
    for values, *kinds in [
        (ints, "int32", "int64"),
        (ints, "uint8", pa.decimal128(38)),
        (texts, "string_view", dictionary),
    ]:
        calls = mayflow.zip_partitions(shared, *(side(values, kind) for kind in kinds)).collect()
        assert calls == [{"same": True}] * 5
    message = failure_of(mayflow.zip_partitions(shared, side(ints, "int64"), side(texts, "string")).collect)
    assert 'the keys cannot meet: "key" is int, and "key" is string' in message
    assert 'cannot shuffle by "kye"' in failure_of(numbers(3).repartition(by="kye").collect)


def test_zip_partitions_takes_only_datasets_whose_partitions_match(client):
    plain, keyed = numbers(20), numbers(20).repartition(by="k")
    for datasets in [
        (plain, plain),
        (plain, keyed),
        (keyed, plain.repartition(3)),
        (keyed, plain.repartition(by=["k", "n"])),
    ]:
        with pytest.raises(ValueError, match="zip_partitions"):
            mayflow.zip_partitions(sizes, *datasets)

    def lengths(*tables):
        return {"rows": [list(map(len, tables))]}

    for datasets, calls in [
        ((plain, plain.broadcast()), [[10, 20]] * 2),
        ((plain.broadcast(), keyed, keyed), [[20, 20, 20]]),
        ((plain.broadcast(), plain.limit(3).broadcast()), [[20, 3]]),
    ]:
        assert [row["rows"] for row in mayflow.zip_partitions(lengths, *datasets).collect()] == calls


def test_a_side_that_has_no_rows_still_has_its_columns(client):
    pq.write_table(TABLE, "in.parquet")
    none = mayflow.read_parquet("in.parquet", filters=[("small", ">", 9)])
    for empty in (none, mayflow.read_parquet("in.parquet").filter(lambda _: False), none.map_batches(lambda it: it)):
        sides = numbers(9).repartition(by="n"), empty.repartition(by="small"), empty.broadcast()
        found = mayflow.zip_partitions(
            lambda _, *tables: {"types": [it.schema.types == TABLE.schema.types for it in tables]}, *sides
        )
        assert found.collect() == [{"types": True}] * 2


def test_the_partitions_follow_the_decoded_size_and_not_the_cluster():
    def partitions(slots, **settings):
        limits = {"mayflow.partition.max.bytes": 50_000, **settings}
        with mayflow.Client(slots=slots, settings=limits):
            # A few bytes of input become 16 MB, and one key has a tenth of that.
            grown = numbers(2).map_batches(lambda it: {"n": np.arange(10**6), "k": np.arange(10**6) % 9973}, "numpy")
            skewed = grown.map_batches(lambda it: {"n": it["n"], "k": np.where(it["n"] % 10, it["k"], 0)}, "numpy")
            facts = mayflow.zip_partitions(
                lambda it: {"bytes": [16 * len(it["k"])], "keys": [np.unique(it["k"])], "first": it["n"][:1]},
                skewed.limit(200_000).repartition(by="k"),
                format="numpy",
            )
            return facts.collect()

    found = partitions(1)
    assert found == partitions(3, **{"mapreduce.task.io.sort.mb": 1, "mayflow.shuffle.merge.segments": 0})
    assert sorted(key for it in found for key in it["keys"]) == list(range(9973))
    assert sum(it["bytes"] for it in found) == 16 * 200_000
    assert [it["keys"] for it in found if it["bytes"] > 50_000] == [[0]]


@pytest.mark.parametrize("middle", ["index", "merge"])
def test_batches_pass_through_the_tasks_of_a_large_shuffle(middle):
    with mayflow.Client(settings={f"mayflow.shuffle.{middle}.segments": 0, "mayflow.partition.max.bytes": 9000}):
        job = numbers(5000, 6).map_groups("k", lambda group: group).write_parquet("out")
    assert job.counters[f"TOTAL_LAUNCHED_{'INDEXES' if middle == 'index' else 'MERGES'}"] > 0
    rows = pq.read_table("out").to_pylist()
    assert all([row["n"] for row in rows if row["k"] == key] == list(range(key, 5000, 7)) for key in range(7))


def test_a_key_that_cannot_fit_is_named_once():
    with mayflow.Client(settings={"mayflow.slot.memory.mb": 4, "mayflow.partition.max.bytes": 100_000}):
        rows = mayflow.from_arrow(pa.table({"user": ["bot"] * 200_000 + list(map(str, range(5000)))}))
        for dataset in (rows.map_groups("user", sizes), mayflow.zip_partitions(sizes, rows.repartition(by="user"))):
            assert 'the key {"user":"bot"} has more than 1 MiB' in failure_of(dataset.collect)
    assert [len(job["failures"]) for job in json.loads(command("job", "list", "--json"))] == [1, 1]


@pytest.mark.parametrize("format", FORMATS)
def test_groups_are_whole_and_sorted(client, format):
    table = pa.table(
        {"k": ["b", None, "a", "b", None, "b"], "x": [1.0, -0.0, 1, 1, 0.0, 1], "n": [1, 2, 3, None, 5, 6]}
    )
    rows = mayflow.from_arrow(table, 3)
    groups = rows.map_groups(["k", "x"], lambda group: group, format, sort_by=("n", "descending"))
    assert [(row["k"], row["n"]) for row in groups.collect()] == [
        ("a", 3),
        ("b", 6),
        ("b", 1),
        ("b", None),
        (None, 5),
        (None, 2),
    ]
    assert "cannot reduce the key {'k': 'a'}" in failure_of(rows.map_groups("k", lambda _: 1 / 0, format).collect)


FILTERS = [
    [("n", "<", 250)],
    [("n", ">", 10.5), ("n", "<=", 2**70)],
    [("ratio", "!=", 0.0)],
    [("ratio", ">=", 0.1)],
    [("text", "in", ["t3", None])],
    [("text", "not in", ["t3"])],
    [("cost", "<", Decimal("3.005"))],
    [("day", "=", date(2026, 1, 3)), ("raw", ">", b"\x05")],
    [("at", ">=", datetime(1970, 1, 1, 0, 0, 0, 500_500, timezone.utc))],
    [[("n", "<", 5)], [("text", "==", "t1"), ("n", ">", 900)]],
]


def test_filters_give_the_rows_that_pyarrow_gives(client):
    count = range(1000)
    table = pa.table(
        {
            "n": pa.array([None if n % 11 == 0 else n for n in count], pa.int32()),
            "ratio": pa.array([[math.nan, -0.0, 0.1, None, 0.05][n % 5] for n in count], pa.float32()),
            "text": [None if n % 7 == 0 else f"t{n % 5}" for n in count],
            "cost": pa.array([Decimal(n) / 100 for n in count], pa.decimal128(9, 2)),
            "day": [date(2026, 1, 1 + n // 100) for n in count],
            "raw": [bytes([n % 9]) for n in count],
            "at": pa.array(count, pa.timestamp("ms", "UTC")),
            "id": count,
        }
    )
    pq.write_table(table, "in.parquet", row_group_size=100)
    for filters in FILTERS:
        # pyarrow has no integer that large.
        theirs = [[it for it in filters if it[2:] != (2**70,)]] if isinstance(filters[0], tuple) else filters
        expected = table.filter(pq.filters_to_expression(theirs))["id"].to_pylist()
        rows = mayflow.read_parquet("in.parquet", columns=["id"], filters=filters)
        assert rows.to_arrow()["id"].to_pylist() == [row["id"] for row in rows.collect()] == expected, filters
    for filters, said in [
        ([("txet", "=", "a")], 'no column "txet"'),
        ([("text", ">", 5)], "values of the column's type"),
    ]:
        assert said in failure_of(mayflow.read_parquet("in.parquet", filters=filters).count)


def test_filters_and_limits_leave_data_unread(client):
    pq.write_table(
        pa.table({"n": range(20_000)}), write("t/hour=9/a.parquet", b""), row_group_size=10_000, compression="none"
    )
    write("t/hour=10/damaged.parquet", b"no Parquet")
    # The second row group's pages.
    second = pq.ParquetFile("t/hour=9/a.parquet").metadata.row_group(1).column(0)
    with open("t/hour=9/a.parquet", "r+b") as file:
        file.seek(second.dictionary_page_offset)
        file.write(bytes(100))
    assert "damaged" in failure_of(mayflow.read_parquet("t/hour=9").collect)
    assert mayflow.read_parquet("t", filters=[("hour", "<", 10), ("n", "<", 3)]).count() == 3
    assert mayflow.read_parquet("t/hour=9").select("n").limit(2).collect() == [{"n": 0}, {"n": 1}]


def test_select_and_limit_work_on_rows_and_on_batches(client):
    write("in.jsonl", "".join(json.dumps({"n": n, "k": n % 7, "other": [n]}) + "\n" for n in range(50)))
    rows = mayflow.read_json("in.jsonl")
    for dataset in (
        rows,
        rows.map(dict),
        numbers(50, 3),
        numbers(50, 3).map_batches(lambda it: it),
        numbers(50).persist(),
    ):
        assert dataset.select("k", "n").limit(20).select("n").collect() == [{"n": n} for n in range(20)]
        assert dataset.limit(0).count() == 0 and dataset.take(1)[0]["n"] == 0
    for dataset in (rows.map(dict), numbers(5), numbers(5).map_batches(lambda it: it)):
        assert "typo" in failure_of(dataset.select("typo").collect)


def test_frames_come_and_go(client):
    simple = TABLE.select(["id", "text", "small"])
    for frame in (
        simple,
        pl.from_arrow(simple),
        simple.to_pandas(types_mapper=pd.ArrowDtype),
        duckdb.from_arrow(simple),
    ):
        assert mayflow.from_arrow(frame).to_arrow().equals(simple)
    dataset = mayflow.from_arrow(simple)
    assert dataset.to_polars().equals(pl.from_arrow(simple))
    assert dataset.to_pandas()["id"].tolist() == [2**53 + 1, pd.NA, 3]
    assert pa.Table.from_batches(dataset.iter_batches()).equals(simple)
    for empty in (mayflow.from_arrow(simple.slice(0, 0)), dataset.limit(0)):
        assert empty.to_arrow().equals(simple.slice(0, 0))
    assert "too large" in failure_of(lambda: numbers(10_000).to_arrow(max_bytes=1000))


def test_a_class_is_built_once_in_a_process():
    class Model:
        def __init__(self):
            self.token = os.urandom(8).hex()

        def __call__(self, batch):
            return {"token": [self.token], "process": [os.getpid()]}

    with mayflow.Client(slots=1):
        found = numbers(60, 6).map_batches(Model, batch_size=5).collect()
        assert len(found) == 12 and len({(row["token"], row["process"]) for row in found}) == 1
        assert len({row["token"][0] for row in mayflow.from_items(range(9), 3).map(Model).collect()}) == 1
        assert mayflow.from_items(["1"]).map(Decimal).collect() == [1]


def test_libraries_get_the_slots_threads_and_memory():
    def shares(_):
        [settings] = duckdb.sql("SELECT current_setting('threads'), current_setting('memory_limit')").fetchall()
        return {"shares": [str((pl.thread_pool_size(), pa.cpu_count(), os.environ["OPENBLAS_NUM_THREADS"], *settings))]}

    with mayflow.Client(slots=os.cpu_count(), settings={"mayflow.slot.memory.mb": 1000}):
        [row] = numbers(1).map_batches(shares).collect()
    assert row["shares"].startswith("(1, 1, '1', 1, '") and 300 < float(row["shares"].split("'")[3].split()[0]) <= 500


def test_a_function_of_batches_fails_counts_and_sets_rows_aside_as_one_of_rows_does(folder):
    def inverted(batch):
        mayflow.counter("rows").add(len(batch))
        return {"inverse": [100 // n for n in batch["n"].to_pylist()]}

    write("in.jsonl", '{"n":1}\n{"n":0}\nbroken\n{"n":"x"}\n{"n":4}\n')
    rows = mayflow.read_json("in.jsonl", schema={"n": int}).map_batches(inverted)
    pq.write_table(pa.table({"n": [1, 0]}), "in.parquet")
    with mayflow.Client():
        assert "offset 16 of" in failure_of(rows.collect)
        message = failure_of(mayflow.read_parquet("in.parquet").map_batches(inverted).collect)
    assert "in.parquet, which starts a batch of 2 rows" in message and "ZeroDivisionError" in message
    replay = message.partition("on this machine: mayflow ")[2].split()
    assert (
        "ZeroDivisionError" in subprocess.run([os.environ["MAYFLOW"], *replay], capture_output=True, text=True).stderr
    )
    with mayflow.Client(settings={"mayflow.bad.records.max": 3}):
        job = rows.write_parquet("out")
    assert pq.read_table("out")["inverse"].to_pylist() == [100, 25] and job.counters["rows"] == 3
    bad = [json.loads(line) for file in Path("out/_bad_records").iterdir() for line in file.open()]
    assert sorted((it["offset"], it["record"]) for it in bad) == [(8, '{"n":0}'), (16, "broken"), (23, '{"n":"x"}')]


def test_a_chain_with_no_function_needs_no_python(empty_cluster):
    empty_cluster.coordinator()
    empty_cluster.worker(has_python=False)
    command(
        "fs",
        "put",
        str(write("in.jsonl", '{"n":1,"k":"a"}\n{"n":2.5,"k":"b"}\n')),
        source := f"{empty_cluster.prefix}/in",
    )
    rows, out = [{"n": 1, "k": "a"}, {"n": 2.5, "k": "b"}], f"{empty_cluster.prefix}/out"
    with mayflow.Client():
        mayflow.read_json(source).write_parquet(f"{out}/1", partition_by="k")
        table = mayflow.read_parquet(f"{out}/1")
        assert stages_of(table.write_parquet(f"{out}/2")) == 1
        table.union(mayflow.from_arrow(pa.table({"n": [3]}))).repartition(by="k").select("n").limit(5).write_csv(
            f"{out}/3"
        )
        mayflow.read_json(source).write_json(f"{out}/4")
        mayflow.read_text(f"{out}/4").write_text(f"{out}/5")
        assert (
            mayflow.read_json(f"{out}/5").collect() == table.persist().collect() == table.to_arrow().to_pylist() == rows
        )
        assert (mayflow.read_csv(f"{out}/3").count(), table.take(1)) == (3, rows[:1])
        mayflow.read_json(source).repartition(2).write_json(f"{out}/6", partition_by="k")
        assert mayflow.read_json(f"{out}/6").limit(5).collect() == rows
        mayflow.read_json(f"{out}/6").repartition(1).write_parquet(f"{out}/7")
        assert mayflow.read_parquet(f"{out}/7").collect() == rows
        assert mayflow.read_text(source).repartition(3).count() == 2


@pytest.mark.parametrize("place", ["in", "in/day=5"])
def test_a_repartition_gives_the_same_with_and_without_python(place):
    lines = [
        '[{"a":1}]',
        '{"n":NaN,"m":[Infinity]}',
        '"text"',
        '{"n":123456789012345678901234567890,"s":"\\ud800"}',
        "-Infinity",
    ]
    write(f"{place}/a.jsonl", "\n".join(['{"n":1,"n":2}', *lines * 3]))
    write(f"{place}/a.csv", 'Unit Price,b\n1,"x\ny"\n,\u00e9\n3,z\n')
    sources = mayflow.read_json("in/**/*.jsonl"), mayflow.read_text("in/**/*.csv"), mayflow.read_csv("in/**/*.csv")
    for source in (*sources, mayflow.read_csv("in/**/*.csv", header=False), sources[0].union(sources[2])):
        assert repr(source.repartition(3).collect()) == repr(source.filter(lambda _: True).repartition(3).collect())
        assert repr(source.limit(2).take(3)) == repr(source.collect()[:2])


def test_a_file_that_has_only_a_header_gives_its_columns():
    write("empty.csv", "ID,Unit Price\n")
    for columns, names in ((None, ["id", "unit_price"]), (["Unit Price"], ["Unit Price"])):
        side = mayflow.read_csv("empty.csv", columns=columns).broadcast()
        assert (
            mayflow.zip_partitions(lambda it: {"name": it.column_names}, side).to_arrow()["name"].to_pylist() == names
        )


def test_only_the_format_of_pyarrow_needs_pyarrow():
    write("pyarrow/__init__.py", "raise ImportError('no pyarrow')")
    write("in.jsonl", '{"k":"a","n":1}\n{"k":"a","n":2}\n')
    output, _ = run_script("""
        import os, mayflow
        with mayflow.Client(env={"PYTHONPATH": os.getcwd()}):
            rows = mayflow.read_json("in.jsonl").map_batches(lambda it: {**it, "n": it["n"] * 2}, "numpy").filter(bool)
            rows.map_groups("k", lambda it: it.group_by("k").sum(), "polars").write_parquet("out")
            print(mayflow.read_parquet("out").to_polars().rows())
        """)
    assert output == "[('a', 6)]\n"


def test_the_example_of_a_join_is_exact():
    script = ROOT / "tests/python/checked_revenue.py"
    subprocess.run([sys.executable, script, "tables"], env=script_variables(), check=True, timeout=200)


def test_groups_that_fill_many_chunks_are_sorted_and_keep_their_repeated_and_missing_text():
    rng = random.Random(3)
    rows = [
        {"k": f"key {rng.randrange(900)}", "n": rng.randrange(5), "text": rng.choice([None, "", "é" * 40])}
        for _ in range(60_000)
    ]
    groups = mayflow.from_arrow(pa.Table.from_pylist(rows)).map_groups("k", lambda group: group, "numpy", "n")
    assert groups.to_arrow().to_pylist() == sorted(rows, key=lambda row: (row["k"], row["n"]))
