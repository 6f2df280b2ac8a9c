"""Each section of the benchmark. Start it with tests/bench/run."""

import argparse
import shutil
import subprocess
from dataclasses import replace
from statistics import median

import peers
from chart import chart
from cost_section import model
from formats_section import formats, sharing
from measure import Run, header, measure, requests, row, wall
from python_section import dedup, python, python_tenfold
from servers import DIRECT, PROXY_LOG, cluster, fs, new_prefix
from tables_section import tables, tpch, tpch_killed
from work import BENCH, LAB, LARGE, MAYFLOW, ONE_LINE, PYTHON, SHAPES, SORT, TINY, WORDCOUNT, Work

OUTPUT = BENCH / "output"
TRIP_MS = 100
FURTHER_SHUFFLES = 10
CHAIN = """
import mayflow, sys
pairs = mayflow.read_text(sys.argv[1]).map(lambda line: (line, 1))
for _ in range(int(sys.argv[3])):
    pairs = pairs.reduce_by_key(max)
assert pairs.write_json(sys.argv[2]).counters["REDUCE_OUTPUT_RECORDS"] == int(sys.argv[3])
"""
answers: dict[Work, str] = {}


def check(work: Work) -> None:
    digest = work.digest(OUTPUT)
    assert answers.setdefault(work, digest) == digest, f"two answers to {work.name} differ"


def on_disk(engine, work: Work, verify: bool) -> Run:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    subprocess.run(["cat", *work.data().iterdir()], stdout=subprocess.DEVNULL, check=True)
    run = measure(engine(work, work.data(), OUTPUT))
    if verify:
        check(work)
    return run


def compare(work: Work, runs: int, engines: list, once: tuple = ()) -> None:
    """Interleaves `engines`, of which the first is the yardstick."""
    rounds = [[on_disk(engine, work, verify=turn == 0) for engine in engines] for turn in range(runs)]
    results = [*zip(*rounds, strict=True), *([on_disk(engine, work, verify=True)] for engine in once)]
    for engine, each in zip([*engines, *once], results, strict=True):
        cpu, peak = median(run.cpu for run in each), round(median(run.peak_mib for run in each))
        row(work.name, engine.__name__, wall(each), cpu, peak, wall(each) / wall(results[0]))


COLUMNS = ["Work", "Engine", "Wall s", "CPU s", "Peak MiB", "Times Mayflow's"]


def embedded(runs: int) -> None:
    header("Embedded, on local files", *COLUMNS)
    for work in [*LARGE, ONE_LINE, TINY]:
        compare(work, runs, [peers.mayflow, peers.mayflow_fsync, peers.duckdb], (peers.hadoop, peers.spark))


def streaming(runs: int) -> None:
    header("Streaming with cat as the mapper and the one reducer", *COLUMNS)
    compare(SORT, runs, [peers.mayflow, peers.streaming])


def shapes(runs: int) -> None:
    header("Other shapes of data", *COLUMNS)
    for work in SHAPES:
        compare(work, runs, [peers.mayflow, peers.duckdb])
        shutil.rmtree(work.data())


def copy_twice(_: Work, source, output) -> list:
    """The least that a sort must do: write its input to a shuffle, and that to its output, on both cores."""
    copy = 'ls "$1" | xargs -P 2 -I FILE dd if="$1/FILE" of="$2/FILE" bs=1M status=none'
    script = f'copy() {{ mkdir "$2" && {copy}; }}; copy "$0" shuffle && copy shuffle "$1" && rm -r shuffle'
    return ["sh", "-c", script, source, output]


def tenfold(runs: int) -> None:
    header("Ten times the data", "Work", "Engine", "Small s", "Large s", "Ratio", "Peak MiB, small", "Large")
    for work in LARGE:
        engines, larger = [peers.mayflow, *([copy_twice] if work == SORT else [])], replace(work, size=work.size * 10)
        for engine in engines:
            small, large = (
                [on_disk(engine, each, verify=False) for _ in range(count)]
                for each, count in [(work, runs), (larger, min(runs, 3))]
            )
            peaks = (round(median(run.peak_mib for run in each)) for each in (small, large))
            row(work.name, engine.__name__, wall(small), wall(large), wall(large) / wall(small), *peaks)
            if engine == peers.mayflow:
                check(larger)
        on_disk(peers.duckdb, larger, verify=True)
        shutil.rmtree(larger.data())


def on_s3(work: Work, source: str, variables: dict, verify: bool) -> Run:
    output = new_prefix()
    run = measure(peers.mayflow(work, source, output), variables)
    if verify:
        shutil.rmtree(OUTPUT, ignore_errors=True)
        fs("get", output, OUTPUT)
        check(work)
    fs("rm", "-r", output)
    return run


def minio(runs: int) -> None:
    header("On NATS and MinIO", "Work", "Wall s", "Requests", "Embedded s", "Moving the bytes s", "Over their sum")
    with cluster() as variables:
        for work in [*LARGE, ONE_LINE, TINY]:
            source, size, local, puts, gets, remote = new_prefix(), work.size, [], [], [], []
            for turn in range(runs):
                local.append(on_disk(peers.mayflow, work, verify=turn == 0))
                puts.append(measure([MAYFLOW, "fs", "put", "-f", *work.data().iterdir(), f"{source}/"], DIRECT))
                gets.append(measure(["sh", "-c", '"$0" fs cat "$1" >/dev/null', MAYFLOW, source], DIRECT))
                remote.append(on_s3(work, source, variables, verify=turn == 0))
            counters = remote[0].status["counters"]
            shuffled = counters["Map-Reduce Framework"]["MAP_OUTPUT_MATERIALIZED_BYTES"]
            written = counters["File Output Format Counters"]["BYTES_WRITTEN"]
            moving = (wall(gets) * (size + shuffled) + wall(puts) * (shuffled + written)) / size
            sums = [moving, wall(remote) / (wall(local) + moving)] if work in LARGE else ["", ""]
            row(work.name, wall(remote), requests(remote[-1]), wall(local), *sums)
            fs("rm", "-r", source)


def latency(runs: int) -> None:
    header("Through a proxy", "Work", "No delay s", "30 ms for each request s", "Requests")
    with cluster(0) as near, cluster(30) as far:
        for work in [ONE_LINE, SORT]:
            fs("put", work.data(), source := new_prefix())
            rounds = [[on_s3(work, source, each, verify=turn == 0) for each in (near, far)] for turn in range(runs)]
            quick, slow = map(wall, zip(*rounds, strict=True))
            row(work.name, quick, slow, requests(rounds[-1][1]))
            shutil.copy(PROXY_LOG, BENCH / f"requests-of-{work.kind}.log")
            fs("rm", "-r", source)


def round_trips(runs: int) -> None:
    """How many requests to S3 wait for the one before: the time that a delay adds, over that delay."""
    header("Round trips", "Work", "No delay s", f"{TRIP_MS} ms for each request s", "Round trips")
    fs("put", ONE_LINE.data(), source := new_prefix())

    def chain(shuffles: int):
        return lambda variables: measure([PYTHON, "-c", CHAIN, source, new_prefix(), str(shuffles)], variables)

    works = {
        "One line, in Rust": lambda variables: on_s3(ONE_LINE, source, variables, verify=False),
        "One line, in Python": chain(1),
        f"The same with {FURTHER_SHUFFLES} more shuffles": chain(1 + FURTHER_SHUFFLES),
    }
    trips = []
    with cluster(0) as near, cluster(TRIP_MS) as far:
        for name, work in works.items():
            quick, slow = map(wall, zip(*[[work(near), work(far)] for _ in range(runs)], strict=True))
            trips.append((slow - quick) * 1000 / TRIP_MS)
            row(name, quick, slow, trips[-1])
    row("Each further shuffle", "", "", (trips[-1] - trips[-2]) / FURTHER_SHUFFLES)


def scale(_: int) -> None:
    print("\nScale\n", flush=True)
    subprocess.run([LAB, "scale"], check=True)
    for jobs in ["1", "50", "1000"]:
        subprocess.run([LAB, "scale", "--tasks", "300000", "--jobs", jobs], check=True)
    with cluster() as variables:
        job = peers.mayflow(WORDCOUNT, Work("", "wordcount", "text", 20_000_000).data(), new_prefix())
        run = measure([*job, "-Dmapreduce.job.maps=2000", "--reducers=500"], variables)
        tasks = [run.status[kind]["total"] for kind in ("maps", "merges", "reduces")]
        print(f"Maps, merges and reduces {tasks}: {run.status['receipt']['requests']} in {run.wall:.1f} s")
    files = Work("", "wordcount", "records", 200_000, 200_000).data()
    listing = measure([MAYFLOW, "fs", "ls", "-R", files])
    plan = measure([MAYFLOW, "run", "wordcount", "--dry-run", "-Dmayflow.input.pack=false", files, OUTPUT / "new"])
    print(f"200,000 local files: {listing.wall:.1f} s to list, {plan.wall:.1f} s to list and plan")
    shutil.rmtree(files)


def incremental(_: int) -> None:
    days, kept = Work("", "wordcount", "visits", 10**9, 91).data(), {"MAYFLOW_STORE": str(BENCH / "kept")}
    mapper = """awk -F, '{ sum[$6] += $4 } END { for (key in sum) print "DoubleValueSum:" key "\\t" sum[key] }'"""
    job = [
        MAYFLOW,
        "streaming",
        "--json",
        "-Dmayflow.incremental=true",
        "-mapper",
        mapper,
        "-reducer",
        "aggregate",
        "-input",
    ]
    shutil.rmtree(OUTPUT, ignore_errors=True)
    full, rerun = (
        measure([*job, *sorted(days.iterdir())[:count], "-output", OUTPUT / str(count)], kept) for count in (90, 91)
    )
    reused = rerun.status["counters"]["Job Counters"]["REUSED_MAPS"]
    assert reused == full.status["maps"]["total"], f"only {reused} maps were reused"
    print(f"\nIncremental: 90 days in {full.wall:.2f} s, and then 91 in {rerun.wall:.2f} s")
    shutil.rmtree(BENCH / "kept")


def interop(_: int) -> None:
    """Hadoop must read each kind of SequenceFile that Mayflow writes."""
    source = Work("", "sort", "records", 5_000_000).data()
    lines = sorted(b"".join(file.read_bytes() for file in source.iterdir()).splitlines())
    for kind, codec in [
        ("NONE", "gzip"),
        ("RECORD", "deflate"),
        ("BLOCK", "deflate"),
        ("BLOCK", "bzip2"),
        ("BLOCK", "gzip"),
    ]:
        shutil.rmtree(OUTPUT, ignore_errors=True)
        flags = [
            f"-Dmapred.output.{flag}"
            for flag in ["compress=true", f"compression.type={kind}", f"compression.codec={codec}"]
        ]
        measure([*peers.streaming(SORT, source, OUTPUT), "-outputformat", "sequencefile", *flags])
        read = subprocess.check_output(["java", "-cp", peers.HADOOP, "PrintSequenceFile", OUTPUT / "part-00000"])
        assert read.splitlines() == lines, f"Hadoop misreads {kind} {codec}"
    print("\nHadoop reads the SequenceFiles")


SECTIONS = {
    each.__name__: each
    for each in [
        embedded,
        streaming,
        formats,
        sharing,
        shapes,
        tenfold,
        minio,
        latency,
        round_trips,
        scale,
        model,
        incremental,
        interop,
        python,
        python_tenfold,
        dedup,
        tables,
        tpch,
        tpch_killed,
        chart,
    ]
}
parser = argparse.ArgumentParser(prog="tests/bench/run")
parser.add_argument("--runs", type=int, default=5)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
options = parser.parse_args()
for unknown in set(options.sections) - set(SECTIONS):
    parser.error(f"{unknown} is not one of {', '.join(SECTIONS)}")
for name in options.sections or SECTIONS:
    SECTIONS[name](options.runs)
shutil.rmtree(OUTPUT, ignore_errors=True)
