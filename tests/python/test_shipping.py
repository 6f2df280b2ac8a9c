"""Code reaches workers that have only a bare Python."""

import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from conftest import command, eventually, failure_of, run_script, write

import mayflow
from mayflow._shipping import interpreters
from mayflow._shipping.interpreters import VERSION, Python
from mayflow._shipping.requirements import Requirements

SCRIPT = """
    # /// script
    # dependencies = ["mayflow", "greeting"]
    # ///
    import dataclasses, enum, mayflow
    import app.words

    STOP = {"a", "an", "the", "of", "to"}

    class Size(enum.Enum):
        SHORT = 1

    @dataclasses.dataclass
    class Word:
        text: str
        size: Size = Size.SHORT

    def keep(text):
        import greeting, lazily
        return text not in STOP and text not in {"x", "y", "z"} and lazily.ok(greeting.HELLO)

    words = mayflow.read_text(INPUT).flat_map(app.words.split).filter(keep).map(Word)
    groups = words.key_by(lambda word: word.text).group_by_key().persist()
    found = groups.map(lambda pair: pair[1][0]).collect()
    assert found == [Word("cat"), Word("tail")], found
"""


def wheel(name, tag="py3-none-any"):
    path = write(f"wheels/{name}-1.0-{tag}.whl", b"")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}.py", "HELLO = 'hello'")
        archive.writestr(f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        archive.writestr(f"{name}-1.0.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        archive.writestr(f"{name}-1.0.dist-info/RECORD", "")
    return path


@pytest.fixture(autouse=True)
def index(folder, monkeypatch):
    """The only packages are those in a folder."""
    (folder / "wheels").mkdir()
    monkeypatch.setenv("UV_FIND_LINKS", str(folder / "wheels"))
    monkeypatch.setenv("UV_CONFIG_FILE", str(write(folder / "uv.toml", "no-index = true")))


def write_project():
    wheel("greeting")
    write("app/__init__.py", "")
    write("app/separator.txt", b" ")
    write("app/.env", "PASSWORD=1")
    write("app/words.py", "from shared import read\ndef split(line):\n    return line.split(read(__file__))\n")
    write("shared.py", "import pathlib\nread = lambda near: pathlib.Path(near).with_name('separator.txt').read_text()")
    write("lazily.py", "ok = bool")
    write("unused.py", "raise SystemExit")


def test_functions_modules_and_packages_travel_once(cluster):
    write_project()
    command("fs", "put", write("in", "the tail of a cat\n"), f"{cluster.prefix}/in")
    script = SCRIPT.replace("INPUT", repr(f"{cluster.prefix}/in"))
    run_script(script)
    uploaded = cluster.stored("programs")
    run_script(script)
    assert cluster.stored("programs") == uploaded and cluster.stored("intermediate") == []


def test_only_the_modules_that_are_used_travel(monkeypatch, folder):
    write_project()
    monkeypatch.syspath_prepend(folder)
    from mayflow._shipping.modules import own_files

    names = ["app/__init__.py", "app/separator.txt", "app/words.py", "shared.py"]
    assert list(own_files(["app", "pytest", "json"], [])) == names
    assert list(own_files([], ["lazily"])) == ["lazily.py"]


def test_a_change_to_a_helper_ends_incremental_reuse():
    script = """
        import mayflow, helper
        with mayflow.Client(settings={"mayflow.incremental": True}):
            pairs = mayflow.read_text("in").map(lambda line: (helper.key(line), 1))
            job = pairs.reduce_by_key(max).write_text("out", mode="overwrite")
        print(job.counters["REUSED_MAPS"], mayflow.read_text("out").collect())
    """
    write("in/1", "a")
    write("helper.py", "key = lambda line: line")
    assert run_script(script)[0] == """0 ["('a', 1)"]\n"""
    write("in/2", "b")
    assert run_script(script)[0] == """1 ["('a', 1)", "('b', 1)"]\n"""
    write("helper.py", "key = lambda line: line.upper()")
    assert run_script(script)[0] == """0 ["('A', 1)", "('B', 1)"]\n"""


def test_an_upgrade_of_a_package_on_the_scripts_path_ends_incremental_reuse():
    script = """
        import sys, mayflow
        sys.path.insert(0, "vendor")
        import rates
        with mayflow.Client(settings={"mayflow.incremental": True}, requirements=["rates"]):
            print(mayflow.read_text("in").map(lambda line: (line, rates.RATE)).reduce_by_key(max).collect())
    """
    write("in", "a")
    for version in (1, 2):
        shutil.rmtree("vendor", ignore_errors=True)
        write("vendor/rates.py", f"RATE = {version}")
        write(f"vendor/rates-{version}.dist-info/METADATA", f"Name: rates\nVersion: {version}\n")
        assert run_script(script)[0] == f"[('a', {version})]\n"


def test_a_module_with_a_standard_name_is_refused():
    write("statistics.py", "def mean(numbers): return 'mine'")
    script = "import mayflow, statistics; mayflow.from_items([[1]]).map(statistics.mean).collect()"
    assert "has the name of a standard module" in run_script(script, status=1)[1]


def test_a_tests_own_functions_run_on_a_cluster_and_a_missing_package_is_named(cluster):
    with mayflow.Client():
        assert mayflow.from_items(["a"]).map(shout).collect() == ["A"]
        message = failure_of(mayflow.from_items(["a"]).map(lambda _: pytest.__name__).collect)
    assert "no module 'pytest'" in message and "requirements" in message


def shout(text):
    return text.upper()


def test_a_job_outlives_its_script_and_a_traceback_has_the_scripts_lines(cluster):
    script = f"""
        import mayflow
        rows = mayflow.from_items([1, 2, 1]).persist().distinct().map(lambda n: {{"n": n}})
        print(rows.write_parquet("{cluster.prefix}/out", wait=False).id)
    """
    job_id = run_script(script)[0].strip()
    with mayflow.Client() as client:
        client.job(job_id).wait()
        assert mayflow.read_parquet(f"{cluster.prefix}/out").collect() == [{"n": 1}, {"n": 2}]
    # The script is gone from the workers' disk, as it would be from another machine's.
    script = """
        import linecache, mayflow, os
        linecache.getlines(__file__)
        linecache.checkcache = lambda *_: None
        os.remove(__file__)
        mayflow.from_items([0]).map(
            lambda n: 1 / n  # only here
        ).count()
    """
    assert "in <lambda>\n    lambda n: 1 / n  # only here" in run_script(script, status=1)[1]


def test_a_python_that_no_worker_has_is_refused_at_submission(empty_cluster):
    empty_cluster.coordinator()
    empty_cluster.worker(has_python=False)
    with mayflow.Client():
        assert f"no worker has any Python. To give them one, deploy with PythonVersion={VERSION}" in failure_of(
            mayflow.from_items([1]).count
        )
        assert empty_cluster.stored("specs") == []
        empty_cluster.worker()
        # Both workers are idle, and no task may go to the first.
        job = mayflow.from_items(range(8)).write_text(f"{empty_cluster.prefix}/out")
        assert job.counters["TOTAL_LAUNCHED_MAPS"] == 8


def test_the_python_of_functions_is_known_while_none_runs(empty_cluster):
    empty_cluster.coordinator("--worker-python", "3.29/arm64")
    with mayflow.Client():
        message = failure_of(mayflow.from_items([1]).count)
    assert "have only 3.29 on linux-aarch64" in message and "uv run --python 3.29" in message


def test_a_job_waits_for_its_first_worker(empty_cluster):
    empty_cluster.coordinator()
    with mayflow.Client():
        job = mayflow.from_items([1]).write_text(f"{empty_cluster.prefix}/out", wait=False)
        eventually(lambda: "waiting for a worker" in (job.status().diagnostic or ""))
        empty_cluster.worker()
        job.wait()


def test_wheels_are_for_the_workers_platform_and_not_the_clients(folder):
    wheel("native", "py3-none-manylinux2014_aarch64")
    wheel("native", "py3-none-macosx_11_0_arm64")
    graviton = interpreters.choose([Python(VERSION, "linux-aarch64", 26), Python("3.9", "linux-x86_64", 36)], None)
    with zipfile.ZipFile(Requirements(["native"]).archive(graviton.for_wheels(), folder)) as archive:
        assert b"manylinux2014_aarch64" in archive.read("native-1.0.dist-info/WHEEL")
    message = failure_of(lambda: Requirements(["native"]).archive(Python(VERSION, "linux-x86_64", 28), folder))
    assert "cannot get wheels of native" in message and "x86_64-manylinux_2_28" in message


def test_requirements_may_be_a_file_that_names_a_wheel():
    write("requirements.txt", f"# Ours\r\n{wheel('greeting')}  # built here\r\n\r\n")
    with mayflow.Client(requirements=Path("requirements.txt")):
        assert mayflow.from_items([0]).map(lambda _: __import__("greeting").HELLO).collect() == ["hello"]
    assert "greeting" not in sys.modules
