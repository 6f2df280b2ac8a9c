"""The benchmark's sections on formats, and on one file that would hold up a job."""

import shutil
import subprocess
from pathlib import Path
from statistics import median

from chart import note
from measure import Run, header, measure, row, wall
from work import BENCH, MAYFLOW, PYTHON, RELEASE, events, made

OUTPUT = BENCH / "output"
HEADLINES = {"JSON Lines": "JSON Lines", "One CSV file": "CSV", "The same in batches": "Parquet, in batches"}
SLEEPER = """
import sys, time
for number, line in enumerate(sys.stdin.buffer):
    if number % 4000 == 0:
        time.sleep({seconds})
print("reporter:counter:Sleeper,LINES," + str(number + 1), file=sys.stderr)
"""


def lineitem(scale: int) -> Path:
    generate = [BENCH / "venv/bin/tpchgen-cli", "parquet", f"--scale-factor={scale}", "--tables=lineitem"]
    return made(f"lineitem-{scale}", lambda folder: [*generate, "--output-dir", folder])


def run(command: list, source: Path) -> tuple[Run, list[str]]:
    """Also returns its answer."""
    shutil.rmtree(OUTPUT, ignore_errors=True)
    subprocess.run(["cat", *source.iterdir()], stdout=subprocess.DEVNULL, check=True)
    result = measure(command)
    return result, sorted(line for part in OUTPUT.glob("part-*") for line in part.read_text().splitlines())


def formats(runs: int) -> None:
    header("Formats", "Input", "Mayflow s", "Its CPU s", "DuckDB s", "Mayflow over DuckDB")
    for name, job, form, source in [
        ("JSON Lines", "traffic", "jsonl", events()),
        ("Eight gzip files", "traffic", "jsonl", events(form="gz")),
        ("One gzip file", "traffic", "jsonl", events(form="onegz")),
        ("One CSV file", "traffic", "csv", events(form="csv")),
        ("Parquet", "traffic", "parquet", events(form="parquet")),
        ("lineitem, scale 1", "pricing", "parquet", lineitem(1)),
        ("lineitem, scale 4", "pricing", "parquet", lineitem(4)),
        ("The same in batches", "pricing_batches", "parquet", lineitem(4)),
    ]:
        ours = [RELEASE / "examples" / job, "-Dmayflow.local.fsync=false", f"-Dmayflow.input.format={form}"]
        theirs = [PYTHON, Path(__file__).with_name("duckdb_jobs.py"), f"{job.removesuffix('_batches')}-{form}"]
        rounds = [[run([*command, source, OUTPUT], source) for command in (ours, theirs)] for _ in range(runs)]
        assert all(mine[1] == other[1] != [] for mine, other in rounds), f"two answers on {name} differ"
        mayflow, duckdb = ([result for result, _ in each] for each in zip(*rounds, strict=True))
        ratio = median(mine.wall / other.wall for mine, other in zip(mayflow, duckdb, strict=True))
        row(name, wall(mayflow), median(each.cpu for each in mayflow), wall(duckdb), ratio)
        if name in HEADLINES:
            note("formats", HEADLINES[name], wall(mayflow), wall(duckdb))


def sharing(_: int) -> None:
    source = events(form="onegz")
    inflating = run([MAYFLOW, "run", "grep", "-e^$", "--slots=1", source, OUTPUT], source)[0].wall
    mapper = BENCH / "sleeper.py"
    mapper.write_text(SLEEPER.format(seconds=20 * inflating / 1000))
    job = [MAYFLOW, "streaming", "--json", "-Dmayflow.map.share=true", "-mapper", f"{PYTHON} {mapper}"]
    alone, shared = (
        run([*job, f"--slots={slots}", "-input", source, "-output", OUTPUT], source)[0] for slots in (1, 8)
    )
    assert alone.status["counters"]["Sleeper"] == shared.status["counters"]["Sleeper"], "lines were lost"
    header("One gzip file and a mapper that sleeps", "Only reading s", "1 slot s", "8 slots s", "Ratio", "Maps")
    row(inflating, alone.wall, shared.wall, shared.wall / alone.wall, shared.status["maps"]["total"])
