"""The benchmark's section on Python."""

import re
import shutil
import subprocess
import zlib
from pathlib import Path
from statistics import median

import corpus
from chart import note
from measure import Run, header, measure, row, wall
from work import BENCH, EVENTS, PYTHON, events, made

HERE = Path(__file__).parent
OUTPUT = BENCH / "output"
JOBS = ["traffic", "sessions"]
# Ray asks the cloud's metadata address where it runs, and reports that, even with its usage statistics off.
NO_NETWORK = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--unshare-pid", "--proc", "/proc"]
ONE_LINE = "import mayflow; mayflow.read_text({!r}).map(lambda line: (line, 1)).reduce_by_key(max).collect()"
LOOP = """
import mayflow
edges = mayflow.from_items([(node, node + 1) for node in range(1000) if node % 15 < 14])
neighbours = edges.flat_map(lambda edge: [edge, edge[::-1]]).persist()
labels = neighbours.map(lambda edge: (edge[0], edge[0]))
for _ in range(15):
    labels = labels.union(neighbours.join(labels).map(lambda pair: pair[1])).reduce_by_key(min).persist()
assert all(label == node // 15 * 15 for node, label in labels.collect())
"""
answers: dict[tuple, int] = {}


def run(engine: str, job: str, count: int = EVENTS) -> Run:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    subprocess.run(["cat", *events(count).iterdir()], stdout=subprocess.DEVNULL, check=True)
    result = measure(
        [
            *(NO_NETWORK if engine == "ray_data" else []),
            PYTHON,
            HERE / "event_jobs.py",
            engine,
            job,
            events(count),
            OUTPUT,
        ]
    )
    digest = sum(zlib.crc32(line) for part in OUTPUT.glob("part-*") for line in part.read_bytes().splitlines())
    assert answers.setdefault((job, count), digest) == digest, f"two answers to {job} differ"
    return result


def python(runs: int) -> None:
    header("Python", "Job", "Engine", "Wall s", "Times pool's")
    for job in JOBS:
        engines = ["pool", "read_text", "read_json"]
        rounds = [[run(engine, job) for engine in engines] for _ in range(runs)]
        for place, engine in enumerate(engines):
            row(
                job,
                engine,
                wall([each[place] for each in rounds]),
                median(it[place].wall / it[0].wall for it in rounds),
            )
        for peer in ["pyspark", "ray_data"]:
            yardstick, result = run("pool", job), run(peer, job)
            row(job, peer, result.wall, result.wall / yardstick.wall)
            if peer == "pyspark":
                note("python", job, wall([each[engines.index("read_text")] for each in rounds]), result.wall)
    line = BENCH / "one-line"
    line.write_text("one line\n")
    for name, script in [("One line", ONE_LINE.format(str(line))), ("15 rounds of connected components", LOOP)]:
        print(f"{name}: {wall([measure([PYTHON, '-c', script]) for _ in range(runs)]):.2f} s")


def python_tenfold(_: int) -> None:
    header("Python on ten times the data", "Job", "Small s", "Large s", "Peak MiB, small", "Large")
    for job in JOBS:
        small, large = (run("read_json", job, count) for count in (EVENTS, 10 * EVENTS))
        run("read_text", job, 10 * EVENTS)
        row(job, small.wall, large.wall, round(small.peak_mib), round(large.peak_mib))
    shutil.rmtree(events(10 * EVENTS))


def dedup(runs: int) -> None:
    header("Near duplicates in 100,000 documents", "Engine", "Wall s", "Precision", "Recall", "Lines of code")
    data = made("corpus", lambda folder: [PYTHON, HERE / "corpus.py", folder, "100000"])
    example, peer = HERE.parents[1] / "sdk/python/examples/dedup.py", HERE / "datatrove_dedup.py"
    for name, script, times in [("Mayflow", example, runs), ("datatrove", peer, 1)]:
        results = []
        for _ in range(times):
            shutil.rmtree(OUTPUT, ignore_errors=True)
            results.append(measure([*NO_NETWORK, PYTHON, script, data, OUTPUT]))
        row(name, wall(results), *(f"{share:.4f}" for share in corpus.score(data, OUTPUT)), lines_of_code(script))


def lines_of_code(script: Path) -> int:
    code = re.sub(r'(?s)""".*?"""', "", script.read_text())
    return sum(bool(line.strip()) and not line.strip().startswith("#") for line in code.splitlines())
