"""Nightly jobs: taking only new files, running again when something has changed, and replacing partitions."""

import json
import shutil
import time
import warnings
from pathlib import Path

import pyarrow.dataset
import pytest
from conftest import command, failure_of, lines_of, run_script, write
from lakes import Delta

import mayflow


class Folder:
    name = "table"

    def write(self, rows, **options):
        return rows.write_parquet(self.name, **options)

    def table(self):
        return pyarrow.dataset.dataset(self.name, partitioning="hive").to_table()

    def folder(self):
        return self.name


@pytest.fixture(params=["folder", "delta", "iceberg"])
def output(request):
    table = request.getfixturevalue("iceberg") if request.param == "iceberg" else None
    with mayflow.Client(settings={"mayflow.bad.records.max": 9}), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield table or {"folder": Folder, "delta": Delta}[request.param]()


def arrive(name, *numbers):
    write(f"in/{name}", "".join(f"{json.dumps({'id': number, 'day': f'd{number // 10}'})}\n" for number in numbers))


def take(output, **options):
    return output.write(mayflow.read_json("in", only_new=True), mode="append", partition_by="day", **options)


def ids_in(output):
    return sorted(output.table()["id"].to_pylist())


def test_each_file_counts_once_whatever_its_name_and_the_store(output, folder):
    arrive("m", 1, 11)
    take(output)
    take(output)
    arrive("a/late", 2)
    write("in/empty", "")
    with mayflow.Client(store=folder / "other"):
        take(output)
    arrive("empty", 3)
    Path("in/m").unlink()
    take(output)
    assert ids_in(output) == [1, 2, 3, 11]
    arrive("a/late", 2, 4)
    assert "in/a/late has changed" in failure_of(lambda: take(output))
    output.write(mayflow.read_json("in"), mode="replace_partitions", partitions="day=d0", partition_by="day")
    # It could have rows of other days too.
    assert "in/a/late has changed" in failure_of(lambda: take(output))
    Path("in/a/late").unlink()
    take(output)
    assert ids_in(output) == [2, 3, 4, 11]


def test_the_files_of_commits_that_were_rolled_back_are_taken_again(lake):
    lake.append([{"id": 0, "day": "d0"}], partition_by=["day"])
    versions = [lake.version()]
    for number in (1, 2):
        arrive(number, number)
        take(lake)
        versions.append(lake.version())
    for version, left in [(versions[1], [0, 1]), (versions[0], [0])]:
        lake.roll_back(version)
        assert ids_in(lake) == left
        take(lake)
        take(lake)
        assert ids_in(lake) == [0, 1, 2]


def test_a_key_hides_no_new_file(output):
    arrive("a", 1)
    first = take(output, ensure="nightly")
    assert take(output, ensure="nightly").id == first.id
    for late in [2, 3]:
        arrive(f"late-{late}", late)
        take(output, ensure="nightly")
        take(output, ensure="nightly")
        assert ids_in(output) == list(range(1, late + 1))


@pytest.mark.parametrize("pattern", ["in", "in/*"])
def test_an_inbox_that_has_gone_with_its_last_file_has_nothing_new(client, pattern):
    def run(source, **options):
        Folder().write(mayflow.read_json(source, only_new=True), mode="append", **options)

    arrive("a", 1)
    run(pattern, ensure="nightly")
    shutil.rmtree("in")
    run(pattern, ensure="nightly")
    run(pattern)
    assert "misspelt" in failure_of(lambda: run("misspelt"))
    arrive("b", 2)
    run(pattern)
    assert ids_in(Folder()) == [1, 2]


def test_ensure_writes_again_what_another_engine_has_deleted(lake):
    def run():
        return lake.write(mayflow.read_json("in"), mode="replace_partitions", partition_by="day", ensure="all")

    arrive("a", 1, 11)
    first = run()
    lake.append([{"id": 21, "day": "d2"}])
    assert run().id == first.id
    lake.delete("id = 11")
    run()
    assert ids_in(lake) == [1, 11, 21]


def test_a_partition_is_replaced_only_under_its_exact_name(output):
    def run(rows, **options):
        return output.write(
            mayflow.from_items([{"id": n, "day": day} for n, day in rows]), partition_by="day", **options
        )

    run([(1, "7"), (2, "007"), (3, "x")])
    run([(4, "007")], mode="replace_partitions", partitions="day=007")
    assert ids_in(output) == [1, 3, 4]
    if not isinstance(output, Folder):
        assert "`filters`" in failure_of(lambda: output.read(partitions="day=007").collect())
        assert output.read(filters=[("day", "=", "007")]).collect() == [{"id": 4, "day": "007"}]


def test_of_two_runs_that_race_one_takes_the_files(output, folder):
    def wait(row):
        while not (folder / "go").exists():
            time.sleep(0.02)
        return row

    arrive("a", 1)
    take(output)
    arrive("b", 2)
    with mayflow.Client(store=folder / "other"):
        slow = output.write(
            mayflow.read_json("in", only_new=True).map(wait), mode="append", partition_by="day", wait=False
        )
        with mayflow.Client(store=folder / "third"):
            take(output)
        write("go", "")
        assert "has taken in" in failure_of(slow.wait)
    take(output)
    assert ids_in(output) == [1, 2]


def test_no_other_job_makes_a_file_count_twice(output):
    arrive("a", 1)
    output.write(mayflow.read_json("in"), partition_by="day")
    assert "nobody can tell which are new" in failure_of(lambda: take(output))
    output.write(mayflow.from_items([{"id": 21, "day": "d2"}]), mode="overwrite", partition_by="day")
    take(output)
    arrive("b", 2)
    backfill = lambda mode: output.write(mayflow.read_json("in"), mode=mode, partition_by="day")  # noqa: E731
    assert "has yet to take in" in failure_of(lambda: backfill("replace_partitions"))
    backfill("overwrite")
    arrive("c", 3)
    take(output)
    assert ids_in(output) == [1, 2, 3]
    assert "mode append" in failure_of(mayflow.read_json("in", only_new=True).collect)


def test_a_folder_that_has_lost_its_marker_takes_nothing_twice(client):
    arrive("a", 1)
    take(Folder())
    Path("table/_SUCCESS").unlink()
    assert "has lost its _SUCCESS" in failure_of(lambda: take(Folder()))
    shutil.rmtree("table")
    take(Folder())
    assert ids_in(Folder()) == [1]


def test_a_day_runs_again_for_a_late_file_or_new_code_and_replaces_its_bad_records(output):
    def run(day, parse):
        rows = mayflow.read_text(f"in/{day}").map(parse).map(lambda number: {"id": number, "day": day})
        options = {"partition_by": "day", "mode": "replace_partitions", "partitions": f"day={day}", "ensure": day}
        return output.write(rows, **options)

    def bad_records():
        return sorted(
            json.loads(line)["record"] for line in command("fs", "cat", f"{output.folder()}/_bad_records").splitlines()
        )

    write("in/d0/a", "1\n2.0\nx\n")
    write("in/d1/a", "11\ny\n")
    first = run("d0", int)
    run("d1", int)
    assert (run("d0", int).id, bad_records()) == (first.id, ["2.0", "x", "y"])
    write("in/d0/late", "3\n")
    assert run("d0", int).replaced == [mayflow.Replaced("day=d0", 1, 2)]
    fixed = run("d0", lambda text: int(float(text)))
    assert (ids_in(output), bad_records()) == ([1, 2, 3, 11], ["x", "y"])
    shutil.rmtree("in/d0")
    assert run("d0", int).id == fixed.id


def test_bad_records_of_other_partitions_outlive_a_backfill(output):
    def run(*days, **options):
        rows = mayflow.read_text([f"in/{day}" for day in days]).map(lambda text: {"id": int(text), "day": text[0]})
        output.write(rows, partition_by="day", **options)

    write("in/1", "1\nx\n")
    write("in/2", "2\ny\n")
    run(1, 2)
    write("in/1", "1\n")
    run(1, mode="replace_partitions")
    assert json.loads(command("fs", "cat", f"{output.folder()}/_bad_records"))["record"] == "y"


def test_named_partitions_are_replaced_even_by_nothing_and_no_others(output):
    def replace(partitions, keeps=lambda row: True):
        rows = mayflow.read_json("in").filter(keeps)
        return output.write(rows, partition_by="day", mode="replace_partitions", partitions=partitions)

    arrive("a", 1, 2, 11)
    output.write(mayflow.read_json("in"), partition_by="day")
    assert "a row is in day=d0" in failure_of(lambda: replace("day=d1"))
    assert '"dy"' in failure_of(lambda: replace("dy=d1", lambda row: False))
    assert replace("day=d0", lambda row: False).replaced == [mayflow.Replaced("day=d0", 2, 0)]
    assert ids_in(output) == [11]


def test_maps_are_reused_before_a_broadcast_join_and_beside_a_late_file():
    arrive("a", 1)
    arrive("c", 2)
    script = """
        import mayflow
        from operator import add
        with mayflow.Client(settings={"mayflow.incremental": True}):
            counts = mayflow.read_json("in").map(lambda row: (row["day"], 1)).reduce_by_key(add)
            joined = counts.join(mayflow.from_items([("d0", input())]), broadcast=True)
            print(joined.write_text("out", mode="overwrite").counters["REUSED_MAPS"])
    """
    assert run_script(script, "old\n")[0] == "0\n"
    arrive("b", 3)
    assert (run_script(script, "new\n")[0], lines_of("out")) == ("2\n", ["('d0', (3, 'new'))"])
