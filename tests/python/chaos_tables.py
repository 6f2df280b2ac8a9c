"""chaos_tables.py OUTPUT: the chaos run's nightly job, into both kinds of table. It fails unless they are exact.

Another engine appends while each run is under way, and the catalog loses every second answer to a commit.
"""

import itertools
import os
import sys
import tempfile
import time
from pathlib import Path

import boto3
from lakes import Delta, Iceberg, started_gate, started_ministack

import mayflow

NIGHTS = 3
endpoint, output = os.environ["MAYFLOW_S3_ENDPOINT"], sys.argv[1]
bucket, prefix = output.removeprefix("s3://").split("/", 1)


def parse(line):
    time.sleep(0.1)
    return {"id": int(line)}


def run_nights(gate):
    storage = {"endpoint_url": endpoint, "allow_http": "true"}
    lakes = [Delta(f"{output}/delta", storage), Iceberg(endpoint, gate.properties)]
    answers = itertools.cycle([True, False])
    print("ready", flush=True)
    for night in range(NIGHTS):
        s3 = boto3.client("s3", endpoint_url=endpoint)
        s3.put_object(Bucket=bucket, Key=f"{prefix}/in/{NIGHTS - night}", Body=f"{night}0\n{night}1\n")
        rows = mayflow.read_text(f"{output}/in", only_new=True).map(parse)
        jobs = [lake.write(rows, mode="append", wait=False) for lake in lakes]
        if night > 0:
            for lake in lakes:
                lake.append([{"id": night * 10 + 2}])
        gate.on_commit = lambda: next(answers)
        for job in jobs:
            job.wait()
        gate.on_commit = lambda: False
    expected = sorted({night * 10 + n for night in range(NIGHTS) for n in range(3)} - {2})
    for lake in lakes:
        assert sorted(lake.table()["id"].to_pylist()) == expected, lake.table()


with (
    tempfile.TemporaryDirectory() as folder,
    started_ministack(Path(folder)) as ministack,
    started_gate(ministack, None) as gate,
    mayflow.Client(settings={"mayflow.output.table.location": f"{output}/iceberg"}),
):
    run_nights(gate)
