"""Users' own tests: `Client(in_process=True)` and `mock_task`."""

import json
import os
import subprocess
import sys
import time
from operator import add
from unittest import mock

import pytest
from conftest import eventually, failure_of, lines_of, script_variables, write

import mayflow


def rate_of(currency):
    raise AssertionError("the real service was called")


def test_a_mock_is_seen_and_sees_its_calls_through_a_real_shuffle():
    orders = mayflow.from_items([("eur", 2), ("gbp", 1), ("eur", 3)])
    totals = orders.reduce_by_key(add, 2).map(lambda pair: pair[1] * rate_of(pair[0]))
    with mayflow.Client(in_process=True):
        with mock.patch(f"{__name__}.rate_of", return_value=10) as patched:
            assert sorted(totals.collect()) == [10, 50]
        assert sorted(patched.mock_calls) == [mock.call("eur"), mock.call("gbp")]
        assert orders.map(mock.AsyncMock(return_value=3)).collect() == [3] * 3
        said = failure_of(totals.collect)
    assert "the real service was called" in said and "operators.py" not in said


def test_a_task_has_all_that_it_would_have_elsewhere(folder):
    write("in", "a\n")
    options = {"files": [write("side", "s")], "env": {"UNIT": "kg"}, "secrets": {"TOKEN": write("t", "abcd").resolve()}}

    def describe(line):
        mayflow.counter("lines").add()
        with open(mayflow.side_file("side")) as side:
            return f"{mayflow.input_file()[-2:]} {side.read()} {os.environ['UNIT']} {mayflow.secret('TOKEN')}"

    with mayflow.Client(in_process=True, **options):
        job = mayflow.read_text("in").map(describe).write_text("out")
        assert mayflow.read_text("in").map(describe, concurrency=2).collect() == lines_of("out") == ["in s kg abcd"]
        names = mayflow.from_items([(1, "one")])
        assert mayflow.from_items([(1, 2)]).join(names, broadcast=True).collect() == [(1, (2, "one"))]
        assert mayflow.from_items([{"n": 1}]).map_batches(lambda frame: frame * 2, "polars").collect() == [{"n": 2}]
    assert job.counters["lines"] == 1 and not {"UNIT", "TOKEN"} & set(os.environ)


def test_a_killed_job_leaves_the_client_usable():
    started = []

    def slow(number):
        started.append(number)
        time.sleep(0.1)

    with mayflow.Client(in_process=True):
        job = mayflow.from_items(range(10_000)).map(slow).write_text("out", wait=False)
        eventually(lambda: started)
        job.kill()
        assert mayflow.from_items([1]).map(str).collect() == ["1"]


def test_coverage_sees_the_functions():
    write("logic.py", "def sign(n):\n    if n < 0:\n        return -1\n    return 1\n")
    code = """
        import logic, mayflow
        with mayflow.Client(in_process=True):
            mayflow.from_items([1]).map(logic.sign).count()
    """
    for arguments in (["run", write("run.py", code)], ["json", "--include=logic.py"]):
        subprocess.run([sys.executable, "-m", "coverage", *arguments], env=script_variables(), check=True)
    with open("coverage.json") as report:
        assert json.load(report)["files"]["logic.py"]["missing_lines"] == [3]


def test_a_function_can_be_given_a_task_of_its_own():
    with mayflow.mock_task(input_file="a.json", side_files={"t": write("table", "")}, secrets={"K": "v"}) as counters:
        mayflow.counter("seen").add(2)
        assert (mayflow.input_file(), mayflow.side_file("t"), mayflow.secret("K")) == ("a.json", "table", "v")
    assert counters == {"seen": 2}
    with pytest.raises(mayflow.Error, match="mock_task"):
        mayflow.input_file()
