"""The command by which each engine runs each job. Hadoop and Spark are tuned in their favour."""

import os
from pathlib import Path

from work import BENCH, MAYFLOW, ONE_LINE, RELEASE, TINY, WORDCOUNT, Work

CORES = len(os.sched_getaffinity(0))
SPARK = next(BENCH.glob("venv/lib/python3*/site-packages/pyspark"))
HADOOP_JARS = ["hadoop-client-*", "slf4j-*", "jcl-*", "log4j-*", "snappy-*", "lz4-*", "zstd-*"]
HADOOP = ":".join(map(str, [BENCH / "classes", *(jar for name in HADOOP_JARS for jar in SPARK.glob(f"jars/{name}"))]))
SCRATCH = BENCH / "scratch"


def mayflow(work: Work, source, output, fsync: bool = False) -> list:
    program = [RELEASE / "examples/revenue"] if work.kind == "agg" else [MAYFLOW, "run", work.kind]
    return [
        *program,
        "--json",
        f"-Dmayflow.local.fsync={fsync}",
        f"-Dmayflow.input.pack={work != TINY}",
        source,
        output,
    ]


def mayflow_fsync(work: Work, source, output) -> list:
    return mayflow(work, source, output, fsync=True)


def streaming(_: Work, source, output) -> list:
    flags = ["-Dmayflow.local.fsync=false", "-mapper", "cat", "-reducer", "cat"]
    return [MAYFLOW, "streaming", *flags, "-input", source, "-output", output]


def duckdb(work: Work, source, output) -> list:
    return [BENCH / "venv/bin/python", Path(__file__).with_name("duckdb_jobs.py"), work.kind, source, output]


def hadoop(work: Work, source, output) -> list:
    small = work in (ONE_LINE, TINY)
    # One spill for each map, and the reduces merge in memory.
    settings = {
        "hadoop.tmp.dir": SCRATCH,
        "mapreduce.jobtracker.staging.root.dir": SCRATCH / "staging",
        "fs.file.impl": "NoForkFileSystem",
        "io.file.buffer.size": 131072,
        "mapreduce.local.map.tasks.maximum": CORES,
        "mapreduce.local.reduce.tasks.maximum": CORES,
        "mapreduce.job.reduces": 1 if small else CORES,
        "mapreduce.input.fileinputformat.split.minsize": 128 << 20,
        "mapreduce.task.io.sort.mb": 1 if small else 640 if work == WORDCOUNT else 200,
        "mapreduce.map.sort.spill.percent": 0.99,
        "mapreduce.task.io.sort.factor": 100,
        "mapreduce.reduce.shuffle.input.buffer.percent": 0.7 / CORES,
        "mapreduce.reduce.input.buffer.percent": 0.7 / CORES,
        "mapreduce.client.completion.pollinterval": 20,
    }
    java = ["java", f"-Xmx{3 * CORES}g", "-XX:+UseParallelGC", f"-Djava.io.tmpdir={SCRATCH}", "-cp", HADOOP]
    return [*java, "HadoopJobs", *(f"-D{name}={value}" for name, value in settings.items()), work.kind, source, output]


def spark(work: Work, source, output) -> list:
    settings = {
        "ui.enabled": "false",
        "driver.host": "127.0.0.1",
        "driver.bindAddress": "127.0.0.1",
        "driver.memory": f"{3 * CORES}g",
        "driver.extraJavaOptions": f"-XX:+UseParallelGC -Djava.io.tmpdir={SCRATCH}",
        "driver.extraClassPath": BENCH / "spark-jobs.jar",
        "local.dir": SCRATCH,
        "hadoop.fs.file.impl": "NoForkFileSystem",
        "sql.shuffle.partitions": 2 * CORES,
        # Otherwise small files share a task.
        "sql.files.openCostInBytes": "128m" if work == TINY else "4m",
    }
    flags = [word for name, value in settings.items() for word in ("--conf", f"spark.{name}={value}")]
    submit = [
        "env",
        f"SPARK_HOME={SPARK}",
        "SPARK_LOCAL_IP=127.0.0.1",
        SPARK / "bin/spark-submit",
        "--master",
        f"local[{CORES}]",
    ]
    return [*submit, *flags, "--class", "SparkJobs", BENCH / "spark-jobs.jar", work.kind, source, output]
