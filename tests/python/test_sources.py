"""Each source gives Python's own types."""

import gzip
import json
import math
import random
from datetime import date, datetime, time, timezone
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import failure_of, write

import mayflow

pytestmark = pytest.mark.usefixtures("client")


def test_text_is_read_however_it_was_saved():
    write("in/a", "\ufeffé\r\nb\rc\n\n".encode())
    write("in/b.gz", gzip.compress(b"zipped"))
    assert mayflow.read_text("in").collect() == ["é", "b", "c", "", "zipped"]
    named = mayflow.read_text(["in/b.gz", "in/a"]).map(lambda _: mayflow.input_file().rpartition("/")[2])
    assert named.collect() == ["b.gz", "a", "a", "a", "a"]


def test_text_that_is_not_utf8_is_refused_unless_errors_says_how():
    write("in", b"ok\ncaf\xe9\n")
    assert "offset 3 of" in (message := failure_of(mayflow.read_text("in").collect)) and 'errors="replace"' in message
    assert mayflow.read_text("in", errors="replace").collect() == ["ok", "caf\ufffd"]
    mayflow.read_text("in", errors="surrogateescape").write_text("out")
    assert mayflow.read_files("out").map(lambda file: file[1]).collect() == [b"ok\ncaf\xe9\n"]


def random_json(rng, depth=0):
    simple = [None, True, False, 0, -1, 2**31, -(2**63), 2**64 + 1, 10**40, 1.5, -0.0, 1e300, math.inf, -math.inf]
    words = ["", "a", 'q"\\', "é\n\0", "\U0001f600", "\ud83d", "NaN", "{[,:]}"]
    match rng.randrange(4 if depth < 4 else 2):
        case 0:
            return rng.choice(simple)
        case 1:
            return rng.choice(words)
        case 2:
            return [random_json(rng, depth + 1) for _ in range(rng.randrange(4))]
    return {rng.choice([*words, str(rng.random())]): random_json(rng, depth + 1) for _ in range(rng.randrange(5))}


def test_json_is_what_the_json_module_gives():
    rng = random.Random(2)
    rows = [{"a": random_json(rng), 'q"\\': random_json(rng), f"{number % 400}": 1} for number in range(3000)]
    spacings = [(",", ":"), (", ", ": "), (" ,\t", " : ")]
    lines = [json.dumps(row, separators=rng.choice(spacings)) for row in rows]
    lines += ['{"a":1,"a":NaN}', '{"\\u0061":-0,"b":1E2}', "{}"]
    write("in", "\n".join(lines))
    expected = [json.loads(line) for line in lines]
    assert repr(mayflow.read_json("in").collect()) == repr(expected)
    columns = ['q"\\', "7", "a"]
    chosen = [{name: row.get(name) for name in columns} for row in expected]
    assert repr(mayflow.read_json("in", columns=columns).collect()) == repr(chosen)


def test_a_json_document_needs_multiline():
    rows = [{"n": 1}, {"n": 2}]
    for name, text in [("line", json.dumps(rows)), ("indented", json.dumps(rows, indent=2))]:
        assert "multiline=True" in failure_of(mayflow.read_json(write(name, text)).collect)
        assert mayflow.read_json(name, multiline=True, columns="n").collect() == rows
    assert mayflow.read_json(write("trail", json.dumps({"Records": rows})), records="Records").collect() == rows


def test_rows_have_their_partition_columns():
    write("json/day=1/a", '{"n":1}\n{"n":2,"day":"own"}')
    write("json/day=2/a", '{"n":3}')
    write("csv/day=1/a", "n\n1\n")
    first = [{"n": 1, "day": "1"}, {"n": 2, "day": "own"}]
    assert mayflow.read_json("json", partitions="day<2").collect() == first
    assert mayflow.read_json("json", columns=["day"]).collect() == [{"day": day} for day in ("1", "own", "2")]
    assert mayflow.read_csv("csv").collect() == [{"n": "1", "day": "1"}]
    assert mayflow.read_csv("csv", columns=["day"]).collect() == [{"day": "1"}]


def test_csv_columns_are_found_however_they_are_spelled():
    write("in/a", 'Name,Unit Price\r\n"x, ""y""\nz",1.5\r\n')
    write("in/b", "\ufeffunit_price;NAME;;\n;é;;\n")
    rows = [{"name": 'x, "y"\nz', "unit_price": "1.5"}, {"unit_price": "", "name": "é"}]
    assert mayflow.read_csv("in").collect() == rows
    prices = mayflow.read_csv("in", columns=["Unit Price"], types={"Unit Price": Decimal})
    assert prices.collect() == [{"Unit Price": Decimal("1.5")}, {"Unit Price": None}]
    assert 'no column "cost"' in failure_of(mayflow.read_csv("in", columns=["cost"]).collect)
    assert "'cost'" in failure_of(mayflow.read_csv("in", types={"cost": int}).collect)
    assert mayflow.read_csv(write("bare", "1|2\n"), header=False, separator="|").collect() == [["1", "2"]]


ROW = {
    "flag": True,
    "big": 2**64 - 1,
    "ratio": 0.1,
    "text": "é",
    "bytes": b"\0\xff",
    "price": Decimal("-12.50"),
    "day": date(1, 1, 1),
    "clock": time(23, 59, 59, 999999),
    "local": datetime(1969, 12, 31, 23, 59, 59, 1),
    "instant": datetime(9999, 1, 5, 10, 30, tzinfo=timezone.utc),
    "nested": [{"at": datetime(2026, 1, 5), "cost": Decimal("1.0")}, None],
}


def test_parquet_has_pythons_types():
    table = pa.table(
        {name: pa.array([value, None], pa.uint64() if name == "big" else None) for name, value in ROW.items()}
    )
    table = table.append_column("nanos", pa.array([1_000_001_000, None], pa.timestamp("ns")))
    table = table.append_column("map", pa.array([[(1, "a")], None], pa.map_(pa.int8(), pa.string())))
    pq.write_table(table, write("in/day_of=1/a.parquet", b""))
    row = ROW | {"nanos": datetime(1970, 1, 1, 0, 0, 1, 1), "map": {1: "a"}}
    assert repr(mayflow.read_parquet("in").collect()) == repr(
        [it | {"day_of": "1"} for it in (row, dict.fromkeys(row))]
    )
    assert mayflow.read_parquet("in", columns=["day_of", "text"]).take(1) == [{"day_of": "1", "text": "é"}]
    assert "no column" in failure_of(mayflow.read_parquet("in", columns=["txet"]).collect)


def test_a_date_beyond_python_is_refused():
    pq.write_table(pa.table({"day": pa.array([2**31 - 1], pa.date32())}), "in.parquet")
    assert "Python has no value for" in failure_of(mayflow.read_parquet("in.parquet").collect)


def test_avro_has_pythons_types():
    types = {
        "text": ["null", "string"],
        "bytes": "bytes",
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        "day": {"type": "int", "logicalType": "date"},
        "instant": {"type": "long", "logicalType": "timestamp-micros"},
    }
    schema = {"type": "record", "name": "row", "fields": [{"name": name, "type": it} for name, it in types.items()]}
    row = {name: ROW[name] for name in types}
    with open("in.avro", "wb") as file:
        fastavro.writer(file, schema, [row])
    assert repr(mayflow.read_avro("in.avro").collect()) == repr([row])
    assert mayflow.read_avro("in.avro", columns=["price"]).collect() == [{"price": ROW["price"]}]
    assert "no column" in failure_of(mayflow.read_avro("in.avro", columns=["cost"]).collect)


@pytest.mark.parametrize("count", [0, 2])
def test_a_copy_of_avro_keeps_its_types(count):
    millis = {"type": "long", "logicalType": "timestamp-millis"}
    types = {"n": "int", "unset": ["null", "long"], "xs": {"type": "array", "items": "float"}, "at": millis}
    schema = {"type": "record", "name": "row", "fields": [{"name": name, "type": it} for name, it in types.items()]}
    rows = [{"n": 1, "unset": None, "xs": [], "at": datetime(2026, 1, 5, tzinfo=timezone.utc)}] * count
    with open("in.avro", "wb") as file:
        fastavro.writer(file, schema, rows)
    source = mayflow.read_avro("in.avro")
    for copy in [source, source.filter(bool), source.filter(bool).repartition(2)][: count + 1]:
        table = copy.to_arrow()
        assert table.schema.types == [pa.int32(), pa.int64(), pa.list_(pa.float32()), pa.timestamp("ms", "UTC")]
        assert table.to_pylist() == rows


def test_warc_content_is_text_or_bytes():
    record = b"WARC/1.0\r\nWARC-Target-URI: u\r\nContent-Length: 2\r\n\r\n%b\r\n\r\n"
    write("in.warc", record % b"hi" + record % b"\xff\0")
    rows = [{"warc_target_uri": "u", "content_length": 2, "content": content} for content in ("hi", b"\xff\0")]
    assert mayflow.read_warc("in.warc").collect() == rows
    assert mayflow.read_warc("in.warc", columns=["content"]).collect() == [{"content": "hi"}, {"content": b"\xff\0"}]


def test_files_come_with_their_paths(folder):
    write("in/a", b"\0\n1")
    write("in/b", b"")
    assert mayflow.read_files("in").collect() == [(f"{folder}/in/a", b"\0\n1"), (f"{folder}/in/b", b"")]


def test_one_file_can_be_both_sides_of_a_join():
    lines = mayflow.read_text(write("in", "ab\nbc\n"))
    assert lines.key_by(lambda it: it[1]).join(lines.key_by(lambda it: it[0])).collect() == [("b", ("ab", "bc"))]


def test_batches_have_every_rows_columns():
    def doubled(batch):
        import pyarrow.compute

        return pa.table({"n": pyarrow.compute.multiply(batch["n"], 2), "rows": [len(batch)] * len(batch)})

    rows = mayflow.from_items([{"other": 0}, {"n": 1}, {"n": 2}], 1).map_batches(doubled, batch_size=2)
    assert rows.collect() == [{"n": None, "rows": 2}, {"n": 2, "rows": 2}, {"n": 4, "rows": 1}]


def test_take_gives_no_row_from_inside_a_quoted_field():
    write("in.csv", 'id,note\n1,"\n' + "fake,row\n" * 60_000 + '"\n2,b\n3,c\n')
    with mayflow.Client(settings={"mapreduce.input.fileinputformat.split.maxsize": 200_000}):
        assert mayflow.read_csv("in.csv").map(lambda row: row["id"]).take(3) == ["1", "2", "3"]


def test_a_column_that_no_record_has_is_refused_if_one_is_spelt_nearly_like_it(client):
    write("in/a.jsonl", '{"status": 200, "userId": 1}\n' * 3000)
    write("in/b.jsonl", '{"status": 500, "coupon": "x", "coupons": 2}\n')
    apart = {"mayflow.input.pack": False}
    for column, meant in [("stauts", "status"), ("user_id", "userId")]:
        rows = mayflow.read_json("in", columns=[column], settings=apart)
        for action in (rows.collect, lambda rows=rows: rows.take(1)):
            assert f'no record that was read has the column "{column}", but some have "{meant}"' in failure_of(action)
    write("in/c.jsonl", '{"coupons": 1}\n')
    for columns in (["coupon"], ["absent"], ["stauts", "status"]):
        assert mayflow.read_json("in", columns=columns, settings=apart).count() == 3002
    write("late.jsonl", '{"coupons": 1}\n' * 20_000 + '{"coupon": "x"}\n')
    assert mayflow.read_json("late.jsonl", columns=["coupon"]).take(1) == [{"coupon": None}]


@pytest.mark.parametrize("separator", [" ", ":"])
def test_a_header_with_an_unusual_separator_is_not_read_as_one_column(client, separator):
    write("flow.log", "version bytes log-status\n2 840 OK\n2 - NODATA\n".replace(" ", separator))
    assert f"Set `separator` to '{separator}'" in failure_of(mayflow.read_csv("flow.log").collect)
    assert [row["bytes"] for row in mayflow.read_csv("flow.log", separator=separator).collect()] == ["840", "-"]
    assert mayflow.read_csv("flow.log", separator=",").count() == 2
    write("names.csv", "Full Name\nAda Lovelace\nPlato\n")
    assert mayflow.read_csv("names.csv").count() == 2


def test_a_jobs_setting_and_a_frame_are_refused_by_a_source(client):
    rows = mayflow.read_json(write("in", "{}"), settings={"mayflow.budget.usd": 100})
    assert "Client(settings=" in failure_of(rows.count)
    with pytest.raises(TypeError, match="from_arrow"):
        mayflow.from_items(pa.table({"a": [1], "b": [2]}))


def test_every_step_of_a_chain_reads_a_source_as_it_was_when_the_run_began(folder):
    def shares(changed):
        def change_the_source(total):
            (folder / changed).write_text("10\n20\n")
            return total

        def amounts():
            return mayflow.read_text("in").map(lambda line: ("all", int(line)))

        totals = amounts().reduce_by_key(lambda a, b: a + b).map(change_the_source)
        return amounts().join(totals).map(lambda pair: pair[1][0] / pair[1][1]).collect()

    write("in/a", "1\n3\n")
    assert sorted(shares("in/later")) == [0.25, 0.75]
    failure = failure_of(lambda: shares("in/a"))
    assert "in/a" in failure and "changed" in failure
