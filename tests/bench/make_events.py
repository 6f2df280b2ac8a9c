"""make_events.py FOLDER EVENTS [FORMAT]: seeded log events, as eight files of JSON Lines or in another format."""

import subprocess
import sys
from pathlib import Path

import duckdb

# How many files each has, and their extension.
FORMATS = {
    "jsonl": (8, "jsonl"),
    "gz": (8, "jsonl"),
    "onegz": (1, "jsonl"),
    "csv": (1, "csv"),
    "parquet": (4, "parquet"),
}
folder, events, name = Path(sys.argv[1]), int(sys.argv[2]), [*sys.argv, "jsonl"][3]
files, extension = FORMATS[name]
folder.mkdir(parents=True)
db = duckdb.connect()
db.execute("CREATE MACRO pick(i, field, n) AS md5_number_lower(i || field) % n")
COLUMNS = f"""
    strftime(TIMESTAMP '2026-03-01' + to_milliseconds(i * 21), '%Y-%m-%dT%H:%M:%S.%gZ') AS time,
    'svc-' || pick(i, 'service', 200) AS service,
    [200, 200, 200, 200, 201, 304, 404, 500][(pick(i, 'status', 8) + 1)::INT] AS status,
    pick(i, 'bytes', 100000)::BIGINT AS bytes,
    'user' || pick(i, 'user', {events // 40}) AS user,
    '/api/v2/items/' || pick(i, 'item', 100000) || '?page=' || pick(i, 'page', 50) AS path,
    'Mozilla/5.0 (X11; Linux x86_64, rv:' || pick(i, 'agent', 130) || '.0) Gecko/20100101' AS agent,
    md5(i::VARCHAR) AS trace
"""
for number in range(files):
    rows = f"SELECT {COLUMNS} FROM range({events * number // files}, {events * (number + 1) // files}) t(i)"
    file = folder / f"{number}.{extension}"
    db.execute(f"COPY ({rows}) TO $1", [str(file)])
    if name.endswith("gz"):
        subprocess.run(["gzip", "-3", file], check=True)
