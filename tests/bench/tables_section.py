"""The benchmark's sections on batches."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from chart import note
from measure import Run, header, measure, row, wall
from python_section import NO_NETWORK
from servers import fs, new_prefix, start_coordinator, start_worker
from work import BENCH, PYTHON, events, made

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[1] / "sdk/python/examples/tpch.py"
OUTPUT = BENCH / "output"
QUERIES = ["1", "3", "5", "6", "9", "18", "21"]
SLOT_MB = 1536
SECONDS_BETWEEN_KILLS = 5


def tpch_tables(scale: int) -> Path:
    return made(f"tpch-{scale}", lambda folder: [PYTHON, HERE / "tpch_peers.py", "make", str(scale), folder])


def fresh(command: list, variables: dict | None = None) -> Run:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    return measure(command, variables)


def printed(*arguments) -> str:
    return subprocess.run([PYTHON, *arguments], capture_output=True, text=True, check=True).stdout


def tables(runs: int) -> None:
    header("Tables", "Job", "Mayflow s", "Its CPU s", "Daft s", "DuckDB s", "Mayflow over Daft", "DuckDB over Daft")
    sources = {
        "convert": events(),
        "transform": tpch_tables(1),
        "join": tpch_tables(1),
        "groups": events(form="parquet"),
    }
    for job, source in sources.items():
        results = {engine: [] for engine in ("mayflow", "daft", "duckdb")}
        digests = set()
        for number in range(runs):
            for engine, of_engine in results.items():
                of_engine.append(fresh([PYTHON, HERE / "table_jobs.py", engine, job, source, OUTPUT]))
                if number == 0:
                    digests.add(printed(HERE / "table_jobs.py", "digest", job, source, OUTPUT))
        assert len(digests) == 1, f"two answers to {job} differ: {digests}"
        ours, daft, duckdb = results.values()
        ratios = [wall(each) / wall(daft) for each in (ours, duckdb)]
        row(job, wall(ours), median(run.cpu for run in ours), wall(daft), wall(duckdb), *ratios)
        note("tables", job, wall(ours), wall(daft))


def answer() -> str:
    return printed(HERE / "tpch_peers.py", "answer", OUTPUT)


def on_peer(engine: str, query: str, scale: int) -> Run:
    command = [PYTHON, HERE / "tpch_peers.py", engine, query, tpch_tables(scale), OUTPUT]
    return fresh([*(NO_NETWORK if engine == "ray_data" else []), *command])


def on_mayflow(query: str, source: object, output: object = OUTPUT) -> list:
    """The example, on a client whose slots have 1.5 GB. Its workers are on this machine, and have its packages."""
    client = f"""
import mayflow, runpy, sys, sysconfig
variables = {{"PYTHONPATH": sysconfig.get_path("platlib")}}
with mayflow.Client(settings={{"mayflow.slot.memory.mb": {SLOT_MB}}}, requirements=[], env=variables):
    runpy.run_path({str(EXAMPLE)!r}, run_name="__main__")
"""
    return [PYTHON, "-c", client, query, source, output]


def tpch(_: int) -> None:
    peers = ["daft", "ray_data", "duckdb"]
    header("TPC-H at scale 10", "Query", "Mayflow s", *(f"{it} s" for it in peers), "Peak MiB at scale 1", "At 10")
    for query in QUERIES:
        small = fresh(on_mayflow(query, tpch_tables(1)))
        ours, expected = fresh(on_mayflow(query, tpch_tables(10))), answer()
        theirs = []
        for engine in peers:
            theirs.append(on_peer(engine, query, 10).wall)
            assert answer() == expected, f"the answers of Mayflow and {engine} to query {query} differ"
        row(query, ours.wall, *theirs, round(small.peak_mib), round(ours.peak_mib))


def tpch_killed(_: int) -> None:
    header("TPC-H at scale 10, on S3, with workers killed", "Query", "Wall s", "Kills")
    fs("put", tpch_tables(10), source := new_prefix())
    for query in QUERIES:
        on_peer("duckdb", query, 10)
        expected, kills, output = answer(), 0, new_prefix()
        with ExitStack() as stack:
            variables = start_coordinator(stack)
            workers = [start_worker(stack, variables, "--slots=1") for _ in range(2)]
            started = time.monotonic()
            script = subprocess.Popen(on_mayflow(query, source, output), env=os.environ | variables)
            while not has_ended(script, SECONDS_BETWEEN_KILLS if kills else 1):
                workers[kills % 2].send_signal(signal.SIGKILL)
                workers[kills % 2] = start_worker(stack, variables, "--slots=1")
                kills += 1
            seconds = time.monotonic() - started
        shutil.rmtree(OUTPUT)
        fs("get", output, OUTPUT)
        assert script.returncode == 0 and answer() == expected, f"query {query} is wrong after {kills} kills"
        row(query, seconds, kills)


def has_ended(process: subprocess.Popen, seconds: float) -> bool:
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        return False
    return True
