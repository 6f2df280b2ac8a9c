"""The real mrjob, with `mayflow` as its `hadoop`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, command, write
from mrjob.fs.hadoop import HadoopFilesystem

JOB = """
    from mrjob.job import MRJob
    from mrjob.step import MRStep

    class Rarest(MRJob):
        FILES = ["stop.txt"]
        SORT_VALUES = True

        def steps(self):
            return [
                MRStep(mapper_init=self.load, mapper=self.words, combiner=self.add, reducer=self.total),
                MRStep(reducer=self.in_order, jobconf={"mapreduce.job.reduces": 3}),
                MRStep(mapper=self.shout),
            ]

        def load(self):
            self.stop = open("stop.txt").read().split()

        def words(self, _, line):
            for word in line.split():
                assert word != "poison", "a poisoned line"
                self.increment_counter("words", "stopped" if word in self.stop else "kept")
                if word not in self.stop:
                    yield word, 1

        def add(self, word, counts):
            self.increment_counter("combiner", "calls")
            yield word, sum(counts)

        def total(self, word, counts):
            yield word[0], [sum(counts), word]

        def in_order(self, initial, pairs):
            yield initial, [word for _, word in pairs]

        def shout(self, initial, words):
            yield initial.upper(), words

    if __name__ == "__main__":
        Rarest.run()
"""
# As on Hadoop, SORT_VALUES makes a whole line the key in a step with no reducer, and so it gains a tab.
ANSWER = ['"A"\t["axe", "ant", "ape"]\t', '"B"\t["bee"]\t']


@pytest.fixture
def run(folder):
    """Runs the job with `mayflow` where a wheel would put it."""
    write("job.py", JOB)
    write("stop.txt", "the")
    write("in/one", "the ape ant ape\n")
    write("in/two", "axe ant the ape bee\n")
    write("venv/lib/mayflow/hadoop-streaming.jar", (ROOT / "sdk/python/mayflow/hadoop-streaming.jar").read_bytes())
    (folder / "venv/bin").mkdir()
    (folder / "venv/bin/mayflow").symlink_to(os.environ["MAYFLOW"])

    def run(*arguments, status=0):
        flags = ["-r", "hadoop", "--hadoop-bin", "mayflow", "--no-conf", "--python-bin", sys.executable]
        variables = os.environ | {"PATH": f"{folder}/venv/bin:{os.environ['PATH']}", "TMPDIR": str(folder)}
        result = subprocess.run(
            [sys.executable, "job.py", *flags, *arguments], env=variables, capture_output=True, text=True
        )
        assert result.returncode == status, result.stderr
        return result

    return run


def check_counters(log):
    assert "\twords\n\t\tkept=7\n\t\tstopped=2\n" in log and "\tcombiner\n\t\tcalls=" in log
    assert "No counters found" not in log and "STDERR" not in log


def test_on_local_paths(run, folder):
    result = run("in")
    assert sorted(result.stdout.splitlines()) == ANSWER
    check_counters(result.stderr)
    assert [path for path in Path("store/hdfs").rglob("*") if path.is_file()] == []

    run(f"file://{folder}/in/*", "--output-dir", f"file://{folder}/out")
    assert sorted(command("fs", "cat", "out").splitlines()) == ANSWER


def test_on_s3(run, empty_cluster):
    empty_cluster.coordinator()
    empty_cluster.start([os.environ["MAYFLOW"], "worker", "--listen", "127.0.0.1:0"], "taking tasks")
    prefix = empty_cluster.prefix.replace("s3:", "s3a:")
    command("fs", "put", "in/one", f"{prefix}/one")
    result = run(f"{prefix}/one", "in/two", "--output-dir", f"{prefix}/out", "--cat-output")
    assert sorted(result.stdout.splitlines()) == sorted(command("fs", "cat", f"{prefix}/out").splitlines()) == ANSWER
    check_counters(result.stderr)


def test_a_failure_and_a_missing_input_are_explained(run):
    write("in/three", "poison")
    assert "a poisoned line" in run("in", status=1).stderr.partition("Probable cause of failure")[2]
    shutil.rmtree("in")
    assert "does not exist" in run("hdfs:///nowhere", status=1).stderr


def test_the_file_system_is_what_mrjob_expects():
    files = HadoopFilesystem([os.environ["MAYFLOW"]])
    files.mkdir("hdfs:///a b")
    files.put(str(write("local", "12345")), "hdfs:///a b/five")
    files.touchz("hdfs:///a b/deep/empty")
    assert list(files.ls("hdfs:///a b/")) == ["hdfs:///a b/deep/empty", "hdfs:///a b/five"]
    assert list(files.ls("hdfs:///a*/f*")) == list(files.ls("hdfs:///a b/five")) == ["hdfs:///a b/five"]
    with pytest.raises(OSError, match="touchz"):
        files.touchz("hdfs:///a b/five")
    for path in ["hdfs:///../history", "hdfs:///", "local"]:
        assert subprocess.run([os.environ["MAYFLOW"], "fs", "-rm", "-r", path]).returncode == 1
    assert (files.du("hdfs:///a b"), b"".join(files.cat("hdfs:///a b/five"))) == (5, b"12345")
    command("fs", "-copyToLocal", "hdfs:///a b/five", "back")
    files.rm("hdfs:///a b")
    assert (files.exists("hdfs:///a b"), Path("back").read_text()) == (False, "12345")
