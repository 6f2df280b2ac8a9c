"""What the `write_` methods write, as other tools read it."""

import csv
import dataclasses
import gzip
import json
from collections import namedtuple
from datetime import date, datetime, timezone
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from conftest import failure_of, files_in, lines_of, run_script, stages_of, write

import mayflow

pytestmark = pytest.mark.usefixtures("client")
NOON = datetime(2026, 1, 5, 12, tzinfo=timezone.utc)


@dataclasses.dataclass
class Visit:
    user: str
    pages: int


def test_text_is_each_item_as_str_gives_it():
    mayflow.from_items(["a", b"b", ("c", 1), ""], 1).write_text("out", compression="gzip")
    assert gzip.decompress(Path("out/part-m-00000.gz").read_bytes()) == b"a\nb\n('c', 1)\n\n"


def test_json_has_text_for_what_it_has_no_type_for():
    items = [{"at": NOON, "cost": Decimal("1.10"), "raw": b"\0", "é": "\ud83d"}, ("a", 1), Visit("u", 2), None]
    mayflow.from_items(items, 1).write_json("out")
    first = {"at": "2026-01-05T12:00:00+00:00", "cost": "1.10", "raw": "AA==", "é": "\ud83d"}
    assert [json.loads(line) for line in lines_of("out")] == [first, ["a", 1], {"user": "u", "pages": 2}, None]
    assert "cannot be written" in failure_of(lambda: mayflow.from_items([{"n": float("nan")}]).write_json("nan"))


def test_the_schema_is_inferred_from_every_partition():
    rows = [
        {"n": 1, "ratio": 1, "tags": [], "cost": 2},
        {"n": None, "ratio": float("inf"), "tags": ["a"], "cost": Decimal("0.125"), "at": NOON},
        {"day": date(2026, 1, 5), "raw": b"\0", "user": Visit("u", 2), "flag": False, "nothing": None},
    ]
    mayflow.from_items(rows, 3).write_parquet("out")
    schemas = {pq.read_schema(part) for part in Path("out").glob("part-*")}
    assert len(schemas) == 1
    empty = dict.fromkeys(schemas.pop().names)
    rows[2]["user"] = {"user": "u", "pages": 2}
    assert pq.read_table("out").to_pylist() == [empty | row for row in rows] == mayflow.read_parquet("out").collect()
    assert files_in("store/intermediate") == []


@pytest.mark.parametrize(
    "schema",
    ["user:string,cost:decimal(5,2),at:list<timestamp>", {"user": str, "cost": "decimal(5,2)", "at": list[datetime]}],
)
def test_a_schema_names_the_fields_of_tuples_and_needs_one_stage(schema):
    rows = [("a", Decimal("1.5"), [NOON]), namedtuple("Row", "cost user")(2, "b")]
    assert stages_of(mayflow.from_items(rows).write_parquet("out", schema=schema, compression="zstd")) == 1
    expected = [{"user": "a", "cost": Decimal("1.50"), "at": [NOON]}, {"user": "b", "cost": 2, "at": None}]
    assert pq.read_table("out").to_pylist() == expected


@pytest.mark.parametrize(
    ("row", "schema", "said"),
    [
        ({"n": "many"}, {"n": int}, 'in the column "n": "many" does not fit the type int'),
        ({"n": 1.5}, {"n": int}, "does not fit the schema"),
        ({"n": 1, "m": 2}, {"n": int}, 'has the field "m"'),
        ((1, 2), {"n": int}, 'the row "[1,2]" does not fit the schema'),
        ({"n": "many"}, None, 'the column "n" holds both int and string'),
        ("text", None, '"text" is not a row'),
        ({"n": {1}}, None, "no format has the type set"),
        ({"b": "abcd"}, {"n": int, "b": bytes}, '"b": "abcd" does not fit the type binary'),
        ({"s": {"b": ["abcd"]}}, "n:int,s:struct<a:int,b:list<binary>>", "which needs bytes"),
        ({"n": b"abcd"}, {"n": str}, "does not fit the type string, since it is bytes"),
    ],
)
def test_a_row_that_does_not_fit_fails_the_job(row, schema, said):
    assert said in failure_of(lambda: mayflow.from_items([{"n": 1}, row]).write_parquet("out", schema=schema))
    assert not Path("out").exists()


@pytest.mark.parametrize("schema", ["user STRING, n INT", ["user", "n"]])
def test_a_schema_for_parquet_needs_types(schema):
    with pytest.raises(ValueError, match="type"):
        mayflow.from_items([("ada", 2)]).write_parquet("out", schema=schema)


def test_a_named_tuple_in_a_row_is_a_struct():
    point = namedtuple("Point", "x tag")(1, b"\xff")
    mayflow.from_items([{"points": [point], "name": "abcd"}]).write_parquet("out")
    assert pq.read_table("out").to_pylist() == [{"points": [{"x": 1, "tag": b"\xff"}], "name": "abcd"}]


def test_a_bool_comes_back_from_csv():
    rows = [{"is_new": False}, {"is_new": True}]
    mayflow.from_items(rows).write_csv("out", schema={"is_new": bool})
    assert mayflow.read_csv("out", types={"is_new": bool}).collect() == rows


def test_csv_has_every_column_in_each_header():
    mayflow.from_items([{"a": 1, "b": 'x;"y"'}, {"c": date(2026, 1, 5), "a": "one"}], 2).write_csv("out", separator=";")
    rows = [row for part in sorted(Path("out").glob("part-*")) for row in csv.DictReader(part.open(), delimiter=";")]
    assert rows == [{"a": "1", "b": 'x;"y"', "c": ""}, {"a": "one", "b": "", "c": "2026-01-05"}]


def test_many_partitions_get_one_file_each():
    rows = [{"n": number, "bucket": number % 100, "odd": None if number % 2 else "a/b"} for number in range(2000)]
    mayflow.from_items(rows, 1).write_json("out", partition_by=["bucket", "odd"])
    assert len(files_in("out")) == 101 and "bucket=0/odd=a%2Fb/part-m-00000.jsonl" in files_in("out")
    read = sorted(mayflow.read_json("out").collect(), key=lambda row: row["n"])
    assert read == [row | {"bucket": str(row["bucket"])} for row in rows]


def test_modes_say_what_becomes_of_the_output():
    def run(mode, *rows):
        mayflow.from_items([{"day": day, "n": n} for day, n in rows]).write_parquet(
            "out", partition_by="day", mode=mode
        )
        return sorted((row["day"], row["n"]) for row in mayflow.read_parquet("out").collect())

    assert run("create", ("a", 1), ("b", 2)) == [("a", 1), ("b", 2)]
    assert 'mode="overwrite"' in failure_of(lambda: run("create", ("a", 1)))
    assert run("replace_partitions", ("b", 3)) == [("a", 1), ("b", 3)]
    assert run("append", ("b", 3)) == [("a", 1), ("b", 3), ("b", 3)]
    assert run("append", ("b", 3)) == [("a", 1), ("b", 3), ("b", 3), ("b", 3)]
    assert run("overwrite", ("c", 4)) == [("c", 4)]


def test_no_rows_make_an_output_that_reads_as_none():
    mayflow.from_items([]).write_parquet("out")
    assert mayflow.read_parquet("out").collect() == []


@pytest.mark.parametrize("source", ["lake/raw", "lake/raw/events.jsonl", "la*/raw", "alias"])
def test_no_source_of_a_chain_is_replaced(client, source):
    events = write("lake/raw/events.jsonl", '{"id": 1}\n')
    Path("alias").symlink_to("lake/raw")
    rows = mayflow.read_json(source)
    table = mayflow.from_items([(1, 1)]).join(rows.key_by(len), broadcast=True)
    for dataset in (
        rows,
        rows.repartition(1).repartition(2),
        table,
        rows.persist().map(dict).persist(),
        table.persist(),
    ):
        for mode in ("overwrite", "replace_partitions"):
            named = dataset.map(lambda _: {"id": 1})
            assert "the input" in failure_of(lambda named=named, mode=mode: named.write_parquet("lake", mode=mode))
    assert files_in("lake") == ["raw/events.jsonl"] and events.read_text() == '{"id": 1}\n'


def test_a_table_is_rewritten_only_from_a_whole_and_current_copy_of_itself(client):
    def write_days(dataset, mode):
        dataset.write_json("table", partition_by="day", mode=mode)
        return sorted(row["n"] for row in mayflow.read_json("table").collect())

    write_days(mayflow.from_items([{"day": "1", "n": 1}, {"day": "2", "n": 2}]), "create")
    assert write_days(mayflow.read_json("table").persist().repartition(1), "overwrite") == [1, 2]
    for read_one_day in (
        lambda: mayflow.read_json("table/day=1"),
        lambda: mayflow.read_json("table", partitions="day=1"),
    ):
        one_day = read_one_day().persist()
        assert "overlaps" in failure_of(lambda one_day=one_day: write_days(one_day, "overwrite"))
        assert write_days(one_day, "replace_partitions") == [1, 2]
    stale = mayflow.read_json("table").persist()
    assert write_days(mayflow.from_items([{"day": "1", "n": 3}]), "append") == [1, 2, 3]
    stale = stale.union(mayflow.read_json("table").persist().filter(lambda _: False))
    for mode in ("overwrite", "replace_partitions"):
        assert "has changed since it was persisted" in failure_of(lambda mode=mode: write_days(stale, mode))


def test_an_append_with_a_key_is_not_repeated_after_a_compaction(client):
    def append(key):
        mayflow.from_items([{"n": 1}]).write_parquet("table", mode="append", ensure=key)
        return mayflow.read_parquet("table").count()

    assert [append("monday"), append("tuesday")] == [1, 2]
    mayflow.read_parquet("table").repartition(1).persist().write_parquet("table", mode="overwrite")
    assert [append("monday"), append("wednesday")] == [2, 3]
    assert "is empty" in failure_of(lambda: append(""))


@pytest.mark.parametrize("layout", [None, "day", ["hour", "day"]])
def test_another_layout_than_the_tables_is_refused_before_any_task_runs(client, layout):
    rows = mayflow.from_items([{"day": "5", "hour": "9", "n": 1}])
    rows.write_json("table", partition_by=["day", "hour"])
    for mode in ("replace_partitions", "append"):
        with pytest.raises(mayflow.Error, match="is partitioned by day, hour") as refusal:
            rows.write_json("table", partition_by=layout, mode=mode)
        assert not isinstance(refusal.value, mayflow.JobFailed)


@pytest.mark.parametrize("is_lost_first", [False, True])
def test_a_write_into_a_partition_hides_no_lost_part(is_lost_first):
    def append(table, **options):
        mayflow.from_items([{"day": 1, "n": 7}], 1).write_json(table, mode="append", **options)

    mayflow.from_items([{"day": 1, "n": n} for n in range(4)], 2).write_json("t", partition_by="day")
    if is_lost_first:
        (lost := min(Path("t/day=1").iterdir())).unlink()
        append("t/day=1")
    else:
        append("t/day=1")
        earlier = set(Path("t/day=1").iterdir())
        append("t", partition_by="day")
        [lost] = set(Path("t/day=1").iterdir()) - earlier
        lost.unlink()
    for table in ("t", "t/day=1"):
        assert lost.name in failure_of(mayflow.read_json(table).count)


def test_many_folders_are_written_under_the_limit_on_open_files_that_macos_sets():
    run_script("""
        import resource, mayflow
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        with mayflow.Client(slots=10):
            rows = mayflow.from_items(range(10), partitions=10)
            rows = rows.flat_map(lambda _: ({"folder": n % 30, "n": n} for n in range(3000)))
            rows.write_json("out", partition_by="folder")
            assert mayflow.from_items([resource.RLIMIT_NOFILE]).map(resource.getrlimit).collect()[0][0] > 256
    """)
    assert len(list(Path("out").glob("folder=*/part-*"))) == 300


@pytest.mark.parametrize("mode", ["append", "replace_partitions"])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_csv_that_is_added_to_a_table_keeps_each_column_in_its_place(mode, compression):
    def add(day, **row):
        options = {"partition_by": "day", "mode": mode, "compression": compression, "separator": ";"}
        mayflow.from_items([{"day": day, **row}]).write_csv("table", **options)
        [part] = Path(f"table/day={day}").iterdir()
        with (gzip.open if compression else open)(part, "rt", newline="") as file:
            return list(csv.reader(file, delimiter=";"))

    assert add(1, **{"user": "ada", "a;b": 1, "city": "Oslo"}) == [["user", "a;b", "city"], ["ada", "1", "Oslo"]]
    assert add(0, age=7, city="Rome", user="bob") == [["user", "a;b", "city", "age"], ["bob", "", "Rome", "7"]]
    assert add(2, city="Bern") == [["user", "a;b", "city", "age"], ["", "", "Bern", ""]]


@pytest.mark.parametrize(
    ("name", "content", "row", "lines"),
    [
        ("a.csv", "\ufeffUser ID,City\r\n1,Oslo\r\n", {"city": "Rome", "user_id": 2}, ["User ID,City", "2,Rome"]),
        ("a.csv", "id,Growth,Growth %\n1,9,5\n", {"growth": 7, "id": 2}, ["id,Growth,Growth %", "2,7,"]),
        ("a.csv", "C,C++\n1,2\n", {"C#": 3, "C++": 4}, ["C,C++,C#", ",4,3"]),
        ("a.csv", ",id\n0,1\n", {"id": 2, "column_1": 1}, [",id", "1,2"]),
        ("a.csv", "a,a,b\n1,2,3\n", {"b": 5, "a": 4}, ["a,a,b", "4,,5"]),
        ("a.csv", 'sep=,\n"a", "b"\n1, 2\n', {"b": 4, "a": 3}, ["a,b", "3,4"]),
        ("a.csv", "a,b\n1,2\n".encode("utf-16"), {"b": 4, "a": 3}, ["a,b", "3,4"]),
        ("000000_0", "a,b\n1,2\n", {"b": 4, "a": 3}, ["a,b", "3,4"]),
    ],
)
def test_csv_is_added_to_another_tools_file_under_its_names(name, content, row, lines):
    write(f"table/{name}", content if isinstance(content, bytes) else content.encode())
    mayflow.from_items([row]).write_csv("table", mode="append")
    assert lines_of("table") == lines


@pytest.mark.parametrize(
    ("content", "row", "words"),
    [
        (b"a;b\n1;2\n", {"a": 3, "b": 4}, "the table's names and separator"),
        (b'{"a": 1}\n', {"a": 2}, "No name is in both"),
        (b"id,a\n1,2\n", {"_id": 3, "a": 4}, "only in case or punctuation"),
        (b"a,caf\xe9\n1,2\n", {"a": 3}, "not UTF-8"),
    ],
)
def test_csv_that_does_not_fit_a_tables_header_is_refused(content, row, words):
    write("table/old", content)
    assert words in failure_of(lambda: mayflow.from_items([row]).write_csv("table", mode="append"))
    assert files_in("table") == ["old"]


def test_csv_for_one_partition_follows_its_table_and_repeats_a_folder_that_its_files_have():
    write("table/day=1/old.csv", "a,day,b\n1,1,2\n")
    mayflow.from_items([{"b": 4, "a": 3, "day": 2}]).write_csv("table", mode="append", partition_by="day")
    mayflow.from_items([{"b": 6, "a": 5}]).write_csv("table/day=3")
    assert lines_of("table/day=2") + lines_of("table/day=3") == ["a,day,b", "3,2,4", "a,day,b", "5,3,6"]
