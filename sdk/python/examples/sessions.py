"""sessions.py INPUT OUTPUT: each user's sessions, from a log of clicks, as a table with a folder for each day."""

# /// script
# dependencies = ["ua-parser"]
# ///
import sys

from helpers import sessions

import mayflow

job = (
    mayflow.read_json(sys.argv[1])
    .filter(lambda event: event["status"] < 400)
    .key_by(lambda event: event["user"])
    .group_by_key(sort_by=lambda event: event["time"])
    .flat_map(lambda pair: sessions(*pair))
    .write_parquet(sys.argv[2], partition_by="day", mode="replace_partitions")
)
print(job.counters)
