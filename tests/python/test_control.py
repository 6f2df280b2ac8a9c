"""Clients, jobs, and what a person at a terminal or in a notebook sees."""

import gc
import json
import os
import pty
import signal
import time
from pathlib import Path

import nbclient
import nbformat
import pytest
from conftest import ROOT, command, eventually, failure_of, files_in, lines_of, run_script, start_script, write

import mayflow


def gated(gate):
    def wait(item):
        while not os.path.exists(gate):
            time.sleep(0.02)
        return item

    return wait


def is_alive(process_id):
    stat = Path(f"/proc/{process_id}/stat")
    try:
        return stat.read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_job_is_returned_at_once_and_can_be_attached_to(client, folder):
    def counted(item):
        mayflow.counter("seen").add(2)
        print("saw", item)
        return item

    numbers = mayflow.from_items([1, 2]).map(gated(folder / "gate")).map(counted)
    job = numbers.distinct().sort_by(abs).write_text("out", wait=False)
    assert job.status().state in ("PREP", "RUNNING")
    with pytest.raises(TimeoutError):
        job.wait(timeout=0.1)
    write("gate", "")
    attached = client.job(job.id).wait()
    assert (attached.counters["seen"], attached.status(), lines_of("out")) == (
        4,
        mayflow.Status("SUCCEEDED", 1, None),
        ["1", "2"],
    )
    assert sorted(job.logs().values()) == ["saw 1\n", "saw 2\n"]
    assert "job_0" in failure_of(lambda: client.job("job_0"))


def test_a_killed_job_raises(client, folder):
    job = mayflow.from_items([1]).map(gated(folder / "gate")).distinct().distinct().write_text("out", wait=False)
    job.kill()
    with pytest.raises(mayflow.JobFailed, match="was killed"):
        job.wait()
    assert job.status().state == "KILLED"


def test_a_script_waits_for_its_embedded_jobs_and_fails_if_one_does():
    script = """
        import mayflow, time
        mayflow.from_items([{}]).map(lambda n: time.sleep(0.5) or 1 / n).write_text("out", mode="append", wait=False)
    """
    run_script(script.format(1))
    assert lines_of("out") == ["1.0"]
    assert "ZeroDivisionError" in run_script(script.format(0), status=1)[1]


@pytest.mark.parametrize(("ending", "status"), [("sys.exit(0)", 0), ("pass", 1)])
def test_neither_an_exit_nor_a_failed_job_loses_another_job(ending, status):
    script = f"""
        import mayflow, sys, time
        with mayflow.Client():
            mayflow.from_items([{1 - status}]).map(lambda n: 1 / n).write_text("first", wait=False)
            mayflow.from_items([1]).map(lambda n: time.sleep(2) or n).write_text("out", wait=False)
            {ending}
    """
    run_script(script, status=status)
    assert lines_of("out") == ["1"]


STUCK = """
    import mayflow, os, pathlib, signal, time
    # A shell's background jobs, such as CI may be, start with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    note = pathlib.Path("note").resolve()
    kept = mayflow.from_items([1]).persist()
    kept.map(lambda _: note.write_text(str(os.getpid())) and time.sleep(600)).write_text("out")
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_a_script(ending):
    script = start_script(STUCK, start_new_session=True)
    task = eventually(lambda: Path("note").exists() and Path("note").read_text())
    os.killpg(script.pid, ending)
    # The engine has the script's standard error, so this waits for it too.
    _, errors = script.communicate(timeout=60)
    assert ("KeyboardInterrupt" in errors) == (ending == signal.SIGINT)
    eventually(lambda: not is_alive(task))
    assert [job["state"] for job in json.loads(command("job", "list", "--json"))] == ["SUCCEEDED", "KILLED"]
    assert files_in("store/intermediate") == [] and not Path("out").exists()


@pytest.mark.parametrize("stop", ["breakpoint()", "pdb.set_trace()"])
def test_a_breakpoint_stops_in_a_local_run(stop):
    script = f"""
        import mayflow, pdb
        def double(number):
            {stop}
            return number * 2
        print(mayflow.from_items([20, 30]).map(double).collect())
    """
    output, _ = run_script(script, typed="p number + 1\ncontinue\n" * 2)
    assert "double()" in output and "(Pdb) 21" in output and "(Pdb) 31" in output and "[40, 60]" in output


SLOW = "import mayflow, time; print(mayflow.from_items(range(2)).map(lambda n: time.sleep(1.2) or n).collect())"


def test_progress_shows_in_a_terminal_and_nowhere_else():
    ours, theirs = pty.openpty()
    assert start_script(SLOW, stderr=theirs).communicate(timeout=60)[0] == "[0, 1]\n"
    shown = os.read(ours, 1 << 16).decode()
    assert "/2 maps" in shown and shown.endswith("\r\x1b[K")
    assert run_script(SLOW) == ("[0, 1]\n", "")


def test_a_notebook_shows_a_bar_and_its_own_source_in_a_traceback(monkeypatch, folder):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "sdk/python"))
    monkeypatch.setenv("IPYTHONDIR", str(folder))
    cells = [SLOW, "def invert(n):\n    return 1 / n  # in a cell", "mayflow.from_items([0]).map(invert).count()"]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.NotebookClient(notebook, allow_errors=True, timeout=120).execute()
    bar, printed = notebook.cells[0].outputs
    assert "succeeded after" in bar.data["text/html"] and printed.text == "[0, 1]\n"
    assert "return 1 / n  # in a cell" in notebook.cells[2].outputs[-1].evalue


def test_persisted_items_are_computed_once_and_go_when_nothing_refers_to_them(client):
    random = mayflow.from_items(range(3)).map(lambda _: os.urandom(8)).persist()
    assert random.collect() == random.map(bytes).collect()
    del random
    gc.collect()
    other = mayflow.from_items([1]).persist()
    assert len(list(Path("store/intermediate").iterdir())) == 1
    other.unpersist()
    assert files_in("store/intermediate") == [] and "unpersist" in failure_of(other.count)


def test_persisted_items_stay_for_a_job_that_is_still_to_read_them(client, folder):
    late = mayflow.from_items([1]).map(gated(folder / "gate")).distinct()
    kept = mayflow.from_items([2]).persist()
    job = late.union(kept).write_text("out", wait=False)
    kept.unpersist()
    write("gate", "")
    job.wait()
    assert lines_of("out") == ["1", "2"]


def test_a_closed_clients_items_are_refused():
    with mayflow.Client():
        kept = mayflow.from_items([1]).persist()
    with mayflow.Client():
        assert "Compute it again" in failure_of(kept.collect)


def test_tasks_have_side_files_and_secrets_that_are_never_stored(folder):
    def use(_):
        print("the token is", mayflow.secret("TOKEN"))
        return Path(mayflow.side_file("names")).read_text(), len(mayflow.secret("TOKEN"))

    secrets = {"TOKEN": write(folder / "token", "hunter2\n")}
    with mayflow.Client(files=f"{write('table.txt', 'ada')}#names", secrets=secrets):
        items = mayflow.from_items([0])
        job = items.map(use).write_text("out")
        assert (lines_of("out"), list(job.logs().values())) == (["('ada', 7)"], ["the token is [secret]\n"])
        assert "'[secret]'" in failure_of(items.map(lambda _: int(mayflow.secret("TOKEN"))).collect)
        assert "no side file" in failure_of(items.map(lambda _: mayflow.side_file("other")).collect)
    assert not [name for name in files_in("store") if b"hunter2" in Path("store", name).read_bytes()]
    with mayflow.Client(secrets={"TOKEN": "hunter2"}):
        assert "hunter2" not in failure_of(items.collect)


def test_cpu_time_counts_pythons(client):
    def spin(seconds):
        until = time.process_time() + seconds
        while time.process_time() < until:
            pass

    assert mayflow.from_items([0.6]).map(spin).write_text("out").counters["CPU_MILLISECONDS"] >= 600


def test_the_history_names_a_hot_key_with_its_number_of_values(client):
    pairs = [("hot", number) for number in range(5000)] + [(number, 0) for number in range(20)]
    job = mayflow.from_items(pairs).group_by_key(partitions=2).map_values(next).write_text("out")
    assert job.counters["REDUCE_INPUT_RECORDS"] == 5020
    assert "The key 'hot' has 5000 records" in command("job", "history", job.id).replace(",", "")


def test_a_clients_settings_for_files_leave_what_is_between_jobs_alone():
    write("in/day=1/a", "x;y")
    write("in/day=2/a", "z")
    settings = {
        "mayflow.input.partitions": "day=1",
        "textinputformat.record.delimiter": ";",
        "mapreduce.output.fileoutputformat.compress": True,
        "mapreduce.job.reduces": 2,
    }
    with mayflow.Client(settings=settings):
        mayflow.read_text("in").distinct().sort_by(str).write_text("out")
    assert files_in("out") == ["_SUCCESS", "part-r-00000.deflate", "part-r-00001.deflate"]
    with mayflow.Client():
        assert mayflow.read_text("out").collect() == ["x", "y"]
