"""Fixtures for the tests of the Python package. `tests/run` starts them, with an S3 server and the `mayflow` binary."""

import os
import re
import subprocess
import sys
import textwrap
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import mayflow

pytest_plugins = ["lakes"]

ROOT = Path(__file__).parents[2]
BUCKET = "mayflow-test"
# So little memory that the smallest jobs flush, spill and spool.
TINY = {"mapreduce.task.io.sort.mb": 1}


@pytest.fixture(scope="session", autouse=True)
def surroundings(tmp_path_factory):
    assert "MAYFLOW_TEST_S3" in os.environ, "there is no S3 server: use tests/run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MAYFLOW_BINARY", os.environ["MAYFLOW"])
        patch.setenv("MAYFLOW_S3_ENDPOINT", os.environ["MAYFLOW_TEST_S3"])
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("PYTHONPATH", raising=False)
        yield


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test works in a folder of its own, which has the embedded cluster's store."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MAYFLOW_STORE", str(tmp_path / "store"))
    return tmp_path


@pytest.fixture
def client():
    with mayflow.Client() as client:
        yield client


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
    return path


def files_in(name):
    """Unlike `rglob`, a walk passes over a folder that is deleted meanwhile."""
    return sorted(os.path.relpath(f"{folder}/{file}", name) for folder, _, files in os.walk(name) for file in files)


def lines_of(output):
    return [line for part in sorted(Path(output).glob("part-*")) for line in part.read_text().splitlines()]


def failure_of(action):
    with pytest.raises(mayflow.Error) as caught:
        action()
    return str(caught.value)


def stages_of(job):
    return len(job._summary().get("stages", [None]))


def script_variables():
    return os.environ | {"PYTHONPATH": str(ROOT / "sdk/python")}


def start_script(code, name="script.py", **options):
    write(name, code)
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.Popen([sys.executable, name], env=script_variables(), text=True, **streams)


def run_script(code, typed="", status=0):
    """Returns its standard output and its standard error."""
    process = start_script(code)
    output, errors = process.communicate(typed, timeout=200)
    assert process.returncode == status, errors
    return output, errors


def command(*arguments):
    result = subprocess.run([os.environ["MAYFLOW"], *arguments], capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stderr
    return result.stdout


def eventually(find):
    deadline = time.monotonic() + 60
    while not (found := find()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


class RuntimeApi(BaseHTTPRequestHandler):
    """Lambda, as a function sees it. Each invocation follows the last at once."""

    def do_GET(self):
        deadline_ms = round((time.time() + self.server.seconds) * 1000)
        self.answer(200, {"lambda-runtime-aws-request-id": "request", "lambda-runtime-deadline-ms": deadline_ms})

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.answer(202, {})

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in {**headers, "content-length": 2}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"{}")


class Cluster:
    """NATS, a coordinator and workers, on an S3 store. The workers' Python has no package and no module of the test."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.prefix = f"s3://{BUCKET}/{os.urandom(8).hex()}"
        self.processes = []
        self.servers = []
        port = self.start(["nats-server", "-a", "127.0.0.1", "-p", "-1"], r"client connections on 127.0.0.1:(\d+)")[1]
        monkeypatch.setenv("MAYFLOW_STORE", f"{self.prefix}/store")
        monkeypatch.setenv("MAYFLOW_NATS", f"nats://127.0.0.1:{port}")

    def start(self, arguments, ready, **variables):
        place = self.folder / f"process-{len(self.processes)}"
        place.mkdir()
        with (place / "log").open("w") as log:
            environment = os.environ | {"TMPDIR": str(place)} | variables
            self.processes.append(subprocess.Popen(arguments, cwd=place, env=environment, stdout=log, stderr=log))
        return eventually(lambda: re.search(ready, (place / "log").read_text()))

    def coordinator(self, *arguments):
        self.start([os.environ["MAYFLOW"], "coordinator", "--listen", "127.0.0.1:0", *arguments], "leading")

    def worker(self, has_python=True):
        arguments = [os.environ["MAYFLOW"], "worker", "--listen", "127.0.0.1:0", "--slots", "2"]
        tracker = self.start(arguments, r"taking tasks.*(tracker_\S+)", PATH=self.programs(has_python))[1]
        # A read fails if the summary is replaced meanwhile.
        read = [os.environ["MAYFLOW"], "fs", "cat", self.summary()]
        eventually(lambda: tracker in subprocess.run(read, capture_output=True, text=True, timeout=100).stdout)

    def functions(self, seconds):
        """One worker function after another, each with this deadline."""
        server = ThreadingHTTPServer(("127.0.0.1", 0), RuntimeApi)
        server.seconds = seconds
        self.servers.append(server)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.start(
            [os.environ["MAYFLOW"]],
            "taking tasks",
            PATH=self.programs(has_python=True),
            MAYFLOW_ROLE="worker",
            AWS_LAMBDA_RUNTIME_API=f"127.0.0.1:{server.server_port}",
            AWS_LAMBDA_FUNCTION_NAME="worker",
            AWS_LAMBDA_FUNCTION_VERSION="$LATEST",
            AWS_LAMBDA_FUNCTION_MEMORY_SIZE="1769",
        )

    def programs(self, has_python):
        programs = self.folder / f"programs-{len(self.processes)}"
        programs.mkdir()
        if has_python:
            (programs / "python3").symlink_to(os.path.realpath(sys.executable))
        return str(programs)

    def summary(self):
        eventually(lambda: "cluster.json" in command("fs", "ls", f"{self.prefix}/store"))
        return f"{self.prefix}/store/cluster.json"

    def stored(self, name):
        """The listing of a folder of the store."""
        return [line for line in command("fs", "ls", "-R", f"{self.prefix}/store").splitlines() if f"/{name}/" in line]


@pytest.fixture
def empty_cluster(tmp_path, monkeypatch):
    cluster = Cluster(tmp_path, monkeypatch)
    yield cluster
    for process in cluster.processes:
        process.kill()
        process.wait()
    for server in cluster.servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def cluster(empty_cluster):
    empty_cluster.coordinator()
    empty_cluster.worker()
    return empty_cluster
