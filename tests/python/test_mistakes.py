"""Each mistake gives one clear error."""

import ctypes
import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from conftest import command, failure_of, files_in, lines_of, run_script, write

import mayflow


def test_an_exception_arrives_once_with_its_traceback_its_file_and_its_record(folder):
    write("helpers.py", "def parse(line):\n    return int(line)\n")
    write("in", "1\n" * 5000 + "two\n3\n")
    script = """
        import mayflow, helpers
        mayflow.read_text("in").map(lambda line: helpers.parse(line)).key_by(abs).group_by_key().count()
    """
    _, errors = run_script(script, status=1)
    assert errors.count("invalid literal") == 1 and "<mayflow>" not in errors
    assert f"the record at offset 10000 of {folder}/in, 'two'" in errors
    assert f'File "{folder}/script.py", line 3, in <lambda>' in errors
    assert 'File "helpers.py", line 2, in parse\n    return int(line)' in errors


def test_an_exception_after_a_shuffle_names_the_key(client):
    groups = mayflow.from_items([("a", 1), ("b", 0), ("c", 1)]).group_by_key()
    assert "cannot reduce the key 'b'" in failure_of(groups.map_values(lambda values: 1 / next(values)).collect)


def test_a_function_that_does_not_pickle_names_what_it_holds(client):
    lock = threading.Lock()

    def guarded(item):
        with lock:
            return item

    message = failure_of(mayflow.from_items([1]).map(guarded).collect)
    assert "the function guarded" in message and "`lock`" in message
    other = mayflow.from_items([2])
    assert "`join` with it" in failure_of(mayflow.from_items([1]).map(lambda _: other.count()).collect)
    assert files_in("store/specs") == []


def test_a_value_that_does_not_pickle_is_shown(client):
    message = failure_of(mayflow.from_items([1]).map(lambda n: (each for each in [n])).collect)
    assert "generator" in message and "does not pickle" in message


def test_a_missing_package_fails_the_first_attempt(client):
    def use(_):
        import not_installed_anywhere  # noqa: F401

    message = failure_of(mayflow.from_items([1]).map(use).collect)
    assert "no module 'not_installed_anywhere'" in message and "requirements" in message and "4 times" not in message


def test_a_crash_in_c_code_shows_where(client, folder):
    def crash(_):
        ctypes.string_at(0)

    message = failure_of(mayflow.read_text(write("in", "a")).map(crash).collect)
    assert "crashed in C code" in message and "SIGSEGV" in message and "in crash" in message
    assert f"offset 0 of {folder}/in" in message


@pytest.mark.parametrize("leave", [sys.exit, os._exit])
def test_leaving_with_status_0_is_a_failure(client, leave):
    with pytest.raises(mayflow.JobFailed):
        mayflow.from_items([0]).map(leave).write_text("out")
    assert not Path("out").exists()


@pytest.mark.parametrize("item", ["ab", {"a": 1, "b": 2}, (1, 2, 3), 7])
def test_a_record_that_is_no_pair_is_shown(client, item):
    items = mayflow.from_items([("a", 1), item], 1)
    for dataset in (items.reduce_by_key(max), items.group_by_key(), items.map_values(str), items.join(items)):
        assert f"{item!r} is not a (key, value) pair" in failure_of(dataset.collect)


def test_a_key_of_another_type_is_named(client):
    pairs = mayflow.read_json(write("in", '{"k":1}\n{"k":[1]}\n')).key_by(lambda row: row["k"])
    for dataset in (pairs.reduce_by_key(max), pairs.group_by_key()):
        assert "cannot be of the type list, as [1] is" in failure_of(dataset.collect)


def test_a_result_that_is_too_large_is_refused(client):
    large = mayflow.from_items(range(8)).map(lambda _: os.urandom(100_000))
    for limit in (50_000, 500_000):
        assert "too large to collect" in failure_of(lambda: large.collect(max_bytes=limit))  # noqa: B023
    assert "too large to collect" in failure_of(lambda: large.persist().collect(max_bytes=500_000))
    assert len(large.collect(max_bytes=1_000_000)) == 8


def test_the_default_limit_of_collect_follows_the_memory():
    script = """
        import mayflow, resource
        with mayflow.Client():
            resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
            mayflow.from_items([0]).flat_map(lambda _: (bytes(1 << 20) for _ in range(10**6))).collect()
    """
    assert "too large to collect" in run_script(script, status=1)[1]


def test_nothing_runs_if_a_later_step_has_a_mistake(client):
    totals = mayflow.from_items([("a", 1)]).reduce_by_key(max)
    assert "nowhere" in failure_of(totals.join(mayflow.read_json("nowhere")).collect)
    assert "already exists" in failure_of(lambda: totals.distinct().write_text(write("taken", "")))
    assert files_in("store/specs") == []


def test_pysparks_name_leads_to_ours():
    with pytest.raises(AttributeError, match="`reduce_by_key`"):
        mayflow.from_items([]).reduceByKey(max)


def test_advice_names_pythons_arguments():
    def written(schema):
        return lambda: mayflow.from_items([{"n": 1.5}]).write_parquet("table", schema=schema)

    mayflow.from_items([{"n": 1}]).write_parquet("numbers")
    windows = write("windows.csv", "a,b\né,1\ne,2\n".encode("windows-1252"))
    for action, advice in [
        (mayflow.read_csv(windows).collect, 'give encoding="windows-1252"'),
        (mayflow.read_csv(write("header.csv", b"\xe9,b\n1,2\n")).collect, 'give encoding="windows-1252"'),
        (mayflow.read_csv(write("both.csv", "a,b;c\n1,2;3\n")).collect, "Set `separator` to that"),
        (mayflow.read_json(write("document", '{\n"n": 1}')).collect, "Give multiline=True"),
        (mayflow.read_parquet("numbers", columns=["m"]).collect, "Check `columns`"),
        (lambda: mayflow.read_text(windows, settings={"mapreduce.job.reduces": 2}).collect(), "Client(settings="),
        (written("n:int"), "change it, or `schema`"),
        (written("n:integer!"), "`schema`"),
    ]:
        assert advice in failure_of(action)
    with mayflow.Client(settings={"mayflow.bad.records.max": 1}), pytest.warns(RuntimeWarning):
        mayflow.read_csv(windows).write_json("out")
    assert 'give encoding="windows-1252"' in json.loads(lines_of("out/_bad_records")[0])["error"]


def test_an_error_of_the_script_is_given_as_it_is():
    def refuse(_):
        raise ValueError("Check mayflow.input.columns")

    assert "ValueError: Check mayflow.input.columns" in failure_of(mayflow.from_items([1]).map(refuse).collect)


def test_bad_records_are_set_aside_whole():
    def halves(row):
        yield row["n"]
        yield 10 // row["n"]

    write("in", '{"n":1}\n{"n":0}\n{"n":\n{"n":5}\n')
    with mayflow.Client(settings={"mayflow.bad.records.max": 2}), pytest.warns(RuntimeWarning, match="set aside: 2"):
        job = mayflow.read_json("in").flat_map(halves).write_text("out")
    assert (lines_of("out"), job.counters["BAD_RECORDS"]) == (["1", "10", "5", "2"], 2)
    bad = sorted(map(json.loads, lines_of("out/_bad_records")), key=lambda entry: entry["offset"])
    assert [(entry["offset"], entry["record"]) for entry in bad] == [(8, '{"n":0}'), (16, '{"n":')]
    assert "ZeroDivisionError" in bad[0]["error"]
    with mayflow.Client(settings={"mayflow.bad.records.max": 1}):
        assert "pass the limit of 1" in failure_of(mayflow.read_json("in").flat_map(halves).collect)
        with pytest.warns(RuntimeWarning, match="_bad_records"):
            assert mayflow.from_items([1, 0, 2], 1).map(lambda n: 2 // n).collect() == [2, 1]


def test_take_reads_only_what_it_needs(client):
    write("in/a", '{"n":1}\n{"n":2}\n{"n":0}\nnot JSON\n')
    write("in/b.gz", b"damaged")
    rows = mayflow.read_json("in").map(lambda row: 2 // row["n"])
    assert rows.take(2) == [2, 1]
    assert "ZeroDivisionError" in failure_of(lambda: rows.take(3))
    assert "not valid JSON" in failure_of(lambda: mayflow.read_json("in").take(4))
    assert mayflow.from_items(range(100), 50).filter(lambda n: n > 95).take(9) == [96, 97, 98, 99]
    assert mayflow.from_items([1]).flat_map(lambda n: iter(lambda: n, None)).take(2) == [1, 1]


def test_a_failed_attempt_can_be_replayed(client):
    def check(pair):
        print("checking", pair)
        return 1 / pair[1]

    totals = mayflow.from_items([("a", 0)]).reduce_by_key(max).distinct()
    attempt = failure_of(totals.map(check).collect).partition("mayflow job replay ")[2].split()[0]
    client.close()
    with pytest.raises(AssertionError, match=r"(?s)checking \('a', 0\).*ZeroDivisionError"):
        command("job", "replay", attempt)


def test_only_the_records_of_a_source_are_set_aside():
    with mayflow.Client(settings={"mayflow.bad.records.max": 9}):
        later = mayflow.from_items([0]).distinct().union(mayflow.from_items([1]))
        assert "ZeroDivisionError" in failure_of(later.map(lambda n: 1 / n).collect)


def test_pysparks_habits_get_advice():
    with pytest.raises(AttributeError, match="how=.left."):
        mayflow.from_items([]).leftOuterJoin()
    with pytest.raises(TypeError, match="chooses among folders"):
        mayflow.read_text("in", partitions=4)


def test_a_replay_never_shows_new_source_for_old_code():
    code = "import mayflow\ndef invert(n):\n    return 1 / n\nmayflow.from_items([0]).map(invert).count()\n"
    replay = re.search(r"mayflow (job replay .*)", run_script(code, status=1)[1])[1].split()

    def replayed():
        return subprocess.run([os.environ["MAYFLOW"], *replay], capture_output=True, text=True).stderr

    assert "return 1 / n" in replayed()
    write("script.py", code.replace("1 / n", "n and 2 / n"))
    assert "script.py has changed" in (said := replayed()) and "ZeroDivisionError" in said and "/ n" not in said
