"""A source's own allowance for bad records, and reading them back."""

import base64
import json
import pickle
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import failure_of, lines_of, write

import mayflow

pytestmark = pytest.mark.filterwarnings("ignore:bad records were set aside")


def spoil(row):
    """It changes its item before it fails."""
    return 1 / int(row.pop("n"))


def test_items_come_back_as_their_source_gave_them(client):
    write("in.jsonl", '{"n": 1}\n{"n": 0, "tags": ["`a`"]}\n{"n": \n')
    write("in.csv", "N,Day\n1,2026-01-05\n0,2026-01-06\n2,soon\n")
    typed = [{"n": 1, "cost": Decimal("1.50")}, {"n": 0, "cost": Decimal("2.25")}]
    pq.write_table(pa.Table.from_pylist(typed), "in.parquet")
    days = mayflow.read_csv("in.csv", types={"n": int, "day": date}, max_bad_records=2)
    cases = [
        (mayflow.read_json("in.jsonl", max_bad_records=2).map(spoil), [{"n": 0, "tags": ["`a`"]}, '{"n":']),
        (days.map(spoil), [{"n": 0, "day": date(2026, 1, 6)}, {"n": "2", "day": "soon"}]),
        (mayflow.read_parquet("in.parquet", max_bad_records=1).map(spoil), typed[1:]),
        (mayflow.from_items([{"n": 0}, {"n": 1}, {"n": 0}], max_bad_records=2).map(spoil), [{"n": 0}] * 2),
    ]
    batches = mayflow.read_parquet("in.parquet", max_bad_records=1)
    cases.append((batches.map_batches(lambda batch: {"x": list(map(spoil, batch.to_pylist()))}), typed[1:]))
    for number, (results, bad) in enumerate(cases):
        results.write_json(f"out-{number}")
        assert len(lines_of(f"out-{number}")) == 1
        assert mayflow.read_bad_records(f"out-{number}").collect() == bad


def test_an_allowance_covers_only_its_own_source(client):
    write("loose", '{"n": 1}\nbad\nbad\n')
    write("strict", '{"n": 1}\nbad\n')

    def pairs(name, allowance):
        return mayflow.read_json(name, max_bad_records=allowance).key_by(lambda row: row["n"])

    assert pairs("loose", 2).join(pairs("strict", 1)).count() == 1
    assert pairs("loose", 2).union(pairs("strict", 1)).count() == 2
    for combine in (mayflow.Dataset.join, mayflow.Dataset.union):
        assert "/strict" in failure_of(combine(pairs("loose", 9), pairs("strict", 0)).count)
        assert "`max_bad_records`" in failure_of(combine(pairs("loose", 1), pairs("strict", 9)).count)
    assert mayflow.read_json("loose", settings={"mayflow.bad.records.max": 2}).select("n").count() == 1


def test_a_record_that_two_stages_set_aside_comes_back_once(client):
    write("in", '{"n": 1}\nbad\nbad\n')
    rows = mayflow.read_json("in", max_bad_records=2)
    rows.map(len).union(rows.map(str)).write_text("out")
    assert mayflow.read_bad_records("out").collect() == ["bad", "bad"]


def test_an_output_with_none_gives_none_and_a_missing_one_is_an_error(client):
    mayflow.from_items([1]).write_text("out")
    assert mayflow.read_bad_records("out").collect() == []
    assert "there is no folder" in failure_of(lambda: mayflow.read_bad_records("typo"))


def test_an_entry_cannot_run_code(client, folder):
    class Trap:
        def __reduce__(self):
            return open, (str(folder / "sprung"), "w")

    entry = {"file": "a", "offset": 0, "record": "", "item": base64.b64encode(pickle.dumps(Trap())).decode()}
    write("out/_bad_records/part-m-00000.jsonl", json.dumps(entry))
    assert "not plain data" in failure_of(mayflow.read_bad_records("out").collect)
    assert not Path("sprung").exists()


def test_a_secret_in_an_item_is_not_listed(folder):
    def refuse(item):
        assert item[0]

    with mayflow.Client(secrets={"TOKEN": write("token", "hunter2-hunter2").resolve()}):
        signed = mayflow.from_items([0, 1], max_bad_records=1).map(lambda n: (n, mayflow.secret("TOKEN"))).distinct()
        signed.map(refuse, 2).write_text("out")
    [entry] = (json.loads(file.read_text()) for file in Path("out/_bad_records").iterdir())
    assert "item" not in entry and "hunter2" not in str(entry)


def test_a_quote_that_swallows_later_rows_is_no_single_bad_record(client):
    rows = "".join(f"{n},ok\n" for n in range(2, 1000))
    write("in.csv", f'id,note\n1,"oops\n{rows}1000,"fine"\n1001,ok\n')
    assert "runs on into later lines" in failure_of(mayflow.read_csv("in.csv", max_bad_records=9).count)
    write("in.csv", f'id,note\n1,"oops" again\n{rows}')
    assert mayflow.read_csv("in.csv", max_bad_records=1).count() == 998
