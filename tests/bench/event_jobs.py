"""event_jobs.py ENGINE JOB INPUT OUTPUT: the same Python functions on each engine, on two cores.

traffic:  the total bytes of each service and status.
sessions: each user's number of sessions, where a gap of over 30 minutes starts a new one.
"""

import collections
import itertools
import json
import os
import sys
from datetime import datetime
from operator import add
from pathlib import Path

CORES = 2


def traffic_pair(line):
    event = json.loads(line)
    return f"{event['service']}\t{event['status']}", event["bytes"]


def visit_pair(line):
    event = json.loads(line)
    return event["user"], datetime.fromisoformat(event["time"]).timestamp()


def count_sessions(times):
    return 1 + sum(later - earlier > 1800 for earlier, later in itertools.pairwise(sorted(times)))


def as_line(pair):
    return f"{pair[0]}\t{pair[1]}"


def write(output, pairs):
    os.makedirs(output)
    Path(output, "part-0").write_text("".join(as_line(pair) + "\n" for pair in pairs))


def scan(job, path):
    found = collections.defaultdict(int if job == "traffic" else list)
    with open(path) as lines:
        if job == "traffic":
            for key, size in map(traffic_pair, lines):
                found[key] += size
        else:
            for user, time in map(visit_pair, lines):
                found[user].append(time)
    return found


def pool(job, source, output):
    """Two bare processes, with no shuffle on disk and no fault tolerance: about the best that Python can do."""
    from concurrent.futures import ProcessPoolExecutor

    merged = collections.defaultdict(int if job == "traffic" else list)
    for found in ProcessPoolExecutor(CORES).map(scan, itertools.repeat(job), Path(source).iterdir()):
        for key, value in found.items():
            merged[key] += value
    write(output, merged.items() if job == "traffic" else ((key, count_sessions(it)) for key, it in merged.items()))


def finish(job, pairs, output):
    import mayflow

    totals = pairs.reduce_by_key(add) if job == "traffic" else pairs.group_by_key().map_values(count_sessions)
    with mayflow.Client(slots=CORES, settings={"mayflow.local.fsync": False}):
        totals.map(as_line).write_text(output)


def read_text(job, source, output):
    import mayflow

    finish(job, mayflow.read_text(source).map(traffic_pair if job == "traffic" else visit_pair), output)


def read_json(job, source, output):
    import mayflow

    if job == "traffic":
        events = mayflow.read_json(source, columns=["service", "status", "bytes"])
        pairs = events.map(lambda event: (f"{event['service']}\t{event['status']}", event["bytes"]))
    else:
        events = mayflow.read_json(source, columns=["user", "time"])
        pairs = events.map(lambda event: (event["user"], datetime.fromisoformat(event["time"]).timestamp()))
    finish(job, pairs, output)


def pyspark(job, source, output):
    from pyspark import SparkConf, SparkContext

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost")
    context = SparkContext(conf=SparkConf().setMaster(f"local[{CORES}]").set("spark.ui.enabled", "false"))
    lines = context.textFile(source)
    if job == "traffic":
        totals = lines.map(traffic_pair).reduceByKey(add, CORES)
    else:
        totals = lines.map(visit_pair).groupByKey(CORES).mapValues(count_sessions)
    totals.map(as_line).saveAsTextFile(output)


def ray_data(job, source, output):
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    ray.init(num_cpus=CORES, include_dashboard=False, _node_ip_address="127.0.0.1")
    pair_of = traffic_pair if job == "traffic" else visit_pair

    def as_row(row):
        key, value = pair_of(row["text"])
        return {"key": key, "value": value}

    def sessions(group):
        return {"key": group["key"][:1], "total": [count_sessions(group["value"].tolist())]}

    groups = ray.data.read_text(source).map(as_row).groupby("key", num_partitions=CORES)
    totals = groups.sum("value") if job == "traffic" else groups.map_groups(sessions)
    write(output, (tuple(row.values()) for row in totals.iter_rows()))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
