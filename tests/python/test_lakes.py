"""Reading and writing Delta and Iceberg tables."""

import json
import os
import time
from datetime import date, datetime, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import boto3
import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import command, eventually, failure_of, files_in, write
from lakes import Delta, Iceberg, rows_of, signed
from pyiceberg.types import LongType, StringType

import mayflow

MOMENT = datetime(2026, 1, 5, 10, 30, 0, 123456, timezone.utc)
TYPED = pa.table(
    {
        "int": pa.array([1, -2, None], pa.int32()),
        "long": [2**62, 0, None],
        "float": pa.array([0.1, float("inf"), None], pa.float32()),
        "flag": [True, False, None],
        "text": ["a/b=c %20é" * 9, "z", None],
        "bytes": [b"\xff\0", b"", None],
        "day": [date(2026, 1, 5), date(1, 1, 1), None],
        "at": [MOMENT, MOMENT.replace(year=1969), None],
        "local": [MOMENT.replace(tzinfo=None), None, None],
        "price": pa.array([Decimal("-1.05"), Decimal(10**25), None], pa.decimal128(30, 2)),
        "list": [[1, None], [], None],
        "struct": [{"x": 1, "inner": {"y": "a"}}, {"x": None, "inner": None}, None],
        "map": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int64())),
    }
)


def days(*numbers):
    return [{"id": number, "day": f"d{number // 10}"} for number in numbers]


def ids_in(lake):
    assert rows_of(lake.read().to_arrow()) == rows_of(lake.table())
    return sorted(lake.table()["id"].to_pylist())


def held(dataset, folder):
    """Its tasks wait until the file `go` is there."""

    def wait(row):
        (folder / "started").touch()
        while not (folder / "go").exists():
            time.sleep(0.02)
        return row

    return dataset.map(wait)


@pytest.mark.parametrize("partition_by", [None, ["int", "flag", "text", "day", "at", "price"]])
def test_types_and_values_pass_both_ways(lake, partition_by):
    lake.write(TYPED, partition_by=partition_by)
    lake.append(TYPED, partition_by)
    lake.write(lake.read(), mode="append")
    assert rows_of(lake.table().select(TYPED.column_names)) == rows_of(pa.concat_tables([TYPED] * 4))
    ours = lake.read().to_arrow()
    assert rows_of(ours) == rows_of(pa.concat_tables([TYPED] * 4))
    assert ours.schema.types[:10] == TYPED.schema.types[:10]


def test_each_mode_does_what_it_says_beside_another_engine(lake):
    lake.write(days(1, 11), partition_by="day")
    first = lake.version()
    assert "already exists" in failure_of(lambda: lake.write(days(2)))
    lake.append(days(2, 21), ["day"])
    lake.write(days(12), mode="append")
    assert ids_in(lake) == [1, 2, 11, 12, 21]
    assert lake.write(days(3), mode="replace_partitions").replaced == [mayflow.Replaced("day=d0", 2, 1)]
    assert "day=d0" in failure_of(lambda: lake.write(days(4, 13), mode="replace_partitions", partitions="day=d1"))
    emptied = lake.write(days(22), mode="replace_partitions", partitions="day>=d1").replaced
    assert emptied == [mayflow.Replaced("day=d1", 2, 0), mayflow.Replaced("day=d2", 1, 1)]
    lake.delete("id = 3")
    assert ids_in(lake) == [22]
    lake.write(days(5, 35), mode="overwrite")
    lake.append(days(6), ["day"])
    assert ids_in(lake) == [5, 6, 35]
    assert rows_of(lake.read(first).collect()) == rows_of(days(1, 11))


def test_a_table_gains_columns_and_keeps_its_types(lake):
    lake.write(mayflow.from_items([]), schema="id:int32")
    assert lake.read().to_arrow().schema == pa.schema({"id": pa.int32()})
    lake.write(mayflow.from_items([{"id": 1, "note": {"a": 1}}]), mode="append")
    lake.write(mayflow.from_items([{"note": {"b": "x"}}]), mode="append")
    for row in [{"id": 2**40}, {"id": 1.5}, {"id": "1"}, {"ID": 1}]:
        assert '"id"' in failure_of(lambda row=row: lake.write([row], mode="append"))
    expected = [{"id": 1, "note": {"a": 1, "b": None}}, {"id": None, "note": {"a": None, "b": "x"}}]
    assert rows_of(lake.table()) == rows_of(lake.read().collect()) == expected
    assert "partitioned by []" in failure_of(lambda: lake.write([{"id": 1}], mode="append", partition_by="id"))


def test_a_column_that_allows_no_null_gets_none(lake):
    inner = pa.struct([pa.field("x", pa.int64(), nullable=False)])
    schema = pa.schema([pa.field("id", pa.int64(), nullable=False), ("at", inner)])
    lake.append(pa.table({"id": [1], "at": [{"x": 1}]}, schema))
    lake.write([{"id": 2, "at": None}, {"id": 3, "at": {"x": 3}}], mode="append")
    for row in [{"at": {"x": 1}}, {"id": 4, "at": {"x": None}}]:
        assert "allows no null" in failure_of(lambda row=row: lake.write([row], mode="append"))
    assert ids_in(lake) == [1, 2, 3]


def test_statistics_let_every_engine_skip_files(lake):
    lake.write([{"id": 1, "at": MOMENT, "name": "a"}])
    (first,) = lake.files()
    wanted = [{"id": 9, "at": MOMENT.replace(year=2027), "name": "b"}]
    lake.write(wanted, mode="append")
    lake.spoil(first)
    for condition in [("id", ">", 1), ("name", "in", ["b"]), ("at", ">=", datetime(2027, 1, 1, tzinfo=timezone.utc))]:
        assert lake.read(filters=[condition]).collect() == wanted
    assert lake.read(filters=[("id", ">", 9)], columns=["name"]).to_arrow().schema.names == ["name"]
    if isinstance(lake, Delta):
        assert lake.theirs().to_pyarrow_table(filters=[("id", ">", 1)]).to_pylist() == wanted
    else:
        assert lake.theirs().scan("id > 1").to_arrow().to_pylist() == wanted


def test_many_small_tasks_write_one_file_for_each_partition(lake):
    lake.write(mayflow.from_items(range(400), partitions=8).map(lambda n: {"id": n, "day": n % 40}), partition_by="day")
    assert (len(lake.files()), ids_in(lake)) == (40, list(range(400)))


def test_an_append_goes_on_top_of_a_rivals_commit(lake, folder):
    lake.write(days(1))
    job = lake.write(held(mayflow.from_items(days(2)), folder), mode="append", wait=False)
    lake.append(days(3))
    write("go", "")
    job.wait()
    assert ids_in(lake) == [1, 2, 3]


@pytest.mark.parametrize("rival, expected", [(2, [1, 2, 11]), (12, [5, 11, 12])])
def test_a_job_replaces_what_it_has_read_only_if_that_is_unchanged(lake, folder, rival, expected):
    lake.write(days(1, 11), partition_by="day")
    changed = held(lake.read(partitions="day=d0"), folder).map(lambda row: row | {"id": 5})
    job = lake.write(changed, mode="replace_partitions", wait=False)
    lake.append(days(rival), ["day"])
    before = lake.files()
    write("go", "")
    if rival == 2:
        assert "another writer has changed rows that the job read" in failure_of(job.wait)
        assert lake.files() == before
    else:
        job.wait()
    assert ids_in(lake) == expected


def test_a_persisted_copy_does_not_replace_newer_rows(lake):
    lake.write(days(1))
    copy = lake.read().persist()
    lake.append(days(2))
    assert "another writer has changed" in failure_of(lambda: lake.write(copy, mode="overwrite"))
    assert ids_in(lake) == [1, 2]


def test_an_append_with_a_key_is_made_once_from_any_store(lake, folder):
    first = lake.write(days(1), mode="append", ensure="k")
    assert lake.write(days(1), mode="append", ensure="k").id == first.id
    with mayflow.Client(store=folder / "other"), pytest.warns(RuntimeWarning, match="added nothing"):
        lake.write(days(1), mode="append", ensure="k")
    assert ids_in(lake) == [1]


def test_a_merge_with_a_key_runs_again_only_for_new_input(lake):
    def merge():
        both = lake.read().union(mayflow.read_json("changes")).map(lambda row: (row["id"], row["count"]))
        counts = both.reduce_by_key(int.__add__).map(lambda pair: {"id": pair[0], "count": pair[1]})
        return lake.write(counts, mode="overwrite", ensure="k").id

    lake.write([{"id": 1, "count": 1}])
    write("changes/a", '{"id": 1, "count": 2}')
    assert merge() == merge()
    assert rows_of(lake.table()) == [{"id": 1, "count": 3}]


def test_a_run_that_fails_leaves_nothing(lake):
    lake.write(days(1))
    before = lake.files()
    rows = mayflow.from_items(days(2) + [{"id": "x", "day": "d0"}]).repartition(2)
    failure_of(lambda: lake.write(rows, mode="append"))
    assert (lake.files(), ids_in(lake)) == (before, [1])


def test_streaming_reads_and_writes_tables(lake):
    lake.write(days(1, 11), partition_by="day")
    is_delta = isinstance(lake, Delta)
    name, format = (lake.name, "delta") if is_delta else (f"iceberg://{lake.name}", "iceberg")
    catalog = [] if is_delta else ["-D", f"mayflow.catalog={json.dumps(lake.properties)}"]
    job = ["-input", name, "-inputformat", format, "-output", name, "-outputformat", format, "--mode", "append"]
    command("streaming", *job, *catalog, "-mapper", "sed s/:1/:2/", "-reducer", "NONE")
    assert ids_in(lake) == [1, 2, 11, 21]


def test_delta_has_checkpoints(client):
    delta = Delta()
    for number in range(11):
        delta.write(days(number), mode="append", ensure=str(number))
    for file in Path("table/_delta_log").glob("*.json"):
        file.unlink() if int(file.stem) < 10 else None
    delta.write(days(0), mode="append", ensure="0")
    assert ids_in(delta) == list(range(11))


def test_a_delta_table_with_a_rule_is_refused_before_any_task(client):
    delta = Delta()
    delta.append(days(1))
    delta.theirs().alter.set_table_properties({"delta.appendOnly": "true", "delta.enableChangeDataFeed": "true"})
    delta.write(days(2), mode="append")
    jobs = command("job", "list")
    assert "only appended to" in failure_of(lambda: delta.write(days(3), mode="overwrite"))
    delta.theirs().alter.add_constraint({"positive": "id > 0"})
    assert "check constraint positive" in failure_of(lambda: delta.write(days(3), mode="append"))
    assert (command("job", "list"), ids_in(delta)) == (jobs, [1, 2])
    mayflow.from_items(days(1)).write_parquet("plain")
    assert "no Delta table" in failure_of(lambda: delta.read().write_delta("plain", mode="append"))
    assert "empty text" in failure_of(
        lambda: mayflow.from_items([{"a": 1, "b": ""}]).write_delta("t", partition_by="b")
    )


def test_deltas_deletion_vectors_and_mapped_columns(client):
    """The vector is the inline one of the protocol's own text: it deletes the rows 3, 4, 7, 11, 18 and 29."""
    os.makedirs("table/_delta_log")
    pq.write_table(pa.table({"col-1": range(30), "id": [0] * 30}), "table/a.parquet")
    mapping = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "col-1"}
    schema = {"type": "struct", "fields": [{"name": "id", "type": "long", "nullable": True, "metadata": mapping}]}
    features = ["deletionVectors", "columnMapping"]
    vector = {"storageType": "i", "pathOrInlineDv": "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L"}
    file = {"path": "a.parquet", "size": os.path.getsize("table/a.parquet"), "partitionValues": {}, "dataChange": True}
    metadata = {"id": "t", "format": {"provider": "parquet", "options": {}}, "partitionColumns": []}
    configuration = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "1"}
    actions = [
        {
            "protocol": {
                "minReaderVersion": 3,
                "minWriterVersion": 7,
                "readerFeatures": features,
                "writerFeatures": features,
            }
        },
        {"metaData": metadata | {"schemaString": json.dumps(schema), "configuration": configuration}},
        {"add": file | {"modificationTime": 0, "deletionVector": vector | {"sizeInBytes": 44, "cardinality": 6}}},
    ]
    write(f"table/_delta_log/{0:020}.json", "\n".join(map(json.dumps, actions)))
    kept = sorted(set(range(30)) - {3, 4, 7, 11, 18, 29})
    assert [row["id"] for row in mayflow.read_parquet("table").collect()] == kept
    Delta().write([{"id": 99}], mode="append")
    assert (Delta().read().count(), ids_in(Delta())) == (25, [*kept, 99])
    assert pq.read_schema(next(Path("table").glob("part-*"))).names == ["col-1"]
    assert deltalake.DeltaTable("table").version() == 1


def test_icebergs_columns_are_found_by_id_through_changes(iceberg, client):
    # The emulator gives out IDs again unless the struct's fields have lower ones than the last column.
    iceberg.write(pa.table({"a": pa.array([1], pa.int32()), "s": [{"x": 1}], "b": ["old"]}))
    with iceberg.theirs().update_schema() as schema:
        schema.update_column("a", LongType()).delete_column("b").rename_column("s.x", "y")
    with iceberg.theirs().update_schema() as schema:
        schema.rename_column("a", "id").add_column("b", StringType())
    with iceberg.theirs().update_spec() as spec:
        spec.add_identity("b")
    iceberg.write([{"id": 2, "s": {"y": 2}, "b": "new"}], mode="append")
    expected = [{"id": 1, "s": {"y": 1}, "b": None}, {"id": 2, "s": {"y": 2}, "b": "new"}]
    assert rows_of(iceberg.table()) == rows_of(iceberg.read().collect()) == expected
    assert mayflow.read_iceberg(iceberg.theirs().metadata_location, filters=[("id", "<", 2)]).collect() == expected[:1]
    replace = lambda: iceberg.write(expected[1:], mode="replace_partitions")  # noqa: E731
    assert "may hold rows of other partitions" in failure_of(replace)


def test_icebergs_uuids_stay_uuids(iceberg, client):
    iceberg.write(pa.table({"id": pa.array([UUID(int=1).bytes], pa.uuid())}))
    iceberg.write(iceberg.read().map(lambda row: {"id": UUID(int=row["id"].int + 1)}), mode="append")
    assert rows_of(iceberg.read().collect()) == rows_of(iceberg.table()) == [{"id": UUID(int=n)} for n in (1, 2)]
    iceberg.read().write_json("out")
    assert command("fs", "cat", "out").count("00000000-0000-0000-0000-00000000000") == 2


def test_icebergs_transforms_agree_with_pyicebergs(iceberg, client):
    rows = [{"id": n, "at": MOMENT.replace(year=1960 + n * 20), "name": f"é{n}x"} for n in range(5)]
    iceberg.write(rows, partition_by=["day(at)", "bucket(4, id)", "truncate(2, name)"])
    iceberg.append(rows)
    assert iceberg.theirs().inspect.partitions()["file_count"].to_pylist() == [2] * 5
    assert len(iceberg.write(rows[:1], mode="replace_partitions").replaced) == 1
    assert ids_in(iceberg) == [0, 1, 1, 2, 2, 3, 3, 4, 4]


def test_s3_tables_takes_a_new_table_after_a_first_run_that_failed(ministack, iceberg, client):
    bucket = boto3.client("s3tables", endpoint_url=ministack).create_table_bucket(name=iceberg.namespace)
    table = Iceberg(ministack, signed(ministack, "s3tables", bucket["arn"]))
    failure_of(lambda: table.write(mayflow.from_items([0]).map(lambda n: {"id": 1 // n})))
    assert "no such table" in failure_of(table.read().count)
    table.write(days(1), partition_by="day")
    table.write(days(2), mode="append")
    assert ids_in(table) == [1, 2]


def test_a_commit_whose_answer_is_lost_is_not_made_again(iceberg, gate, client):
    iceberg.write(days(1))
    acts = iter([lambda: iceberg.append(days(2)), lambda: True])
    gate.on_commit = lambda: next(acts)()
    iceberg.write(days(3), mode="append")
    assert (ids_in(iceberg), next(acts, None)) == ([1, 2, 3], None)


def test_a_catalogs_token_is_stored_and_shown_nowhere(iceberg, gate, client):
    iceberg.write(days(1))
    iceberg.write(iceberg.read(), mode="append")
    assert not [name for name in files_in("store") if gate.token.encode() in Path("store", name).read_bytes()]
    iceberg.properties["token"] = "hunter22"
    refusal = failure_of(iceberg.read().count)
    assert "401" in refusal and "hunter22" not in refusal


def test_a_cluster_commits_with_its_own_token_after_its_client_has_gone(iceberg, gate, empty_cluster, monkeypatch):
    iceberg.s3.create_bucket(Bucket=iceberg.namespace)
    empty_cluster.prefix = f"s3://{iceberg.namespace}"
    monkeypatch.setenv("MAYFLOW_STORE", f"{empty_cluster.prefix}/store")
    monkeypatch.setenv("MAYFLOW_CATALOG_SECRETS", f"{iceberg.properties['uri']}={write('token', gate.token).resolve()}")
    with mayflow.Client():
        assert "MAYFLOW_CATALOG_SECRETS" in failure_of(lambda: iceberg.write(days(1)))
        del iceberg.properties["token"]
        iceberg.write(days(1), wait=False)
    empty_cluster.coordinator()
    empty_cluster.worker(has_python=False)
    eventually(lambda: iceberg.theirs().current_snapshot())
    assert iceberg.table().to_pylist() == days(1)
