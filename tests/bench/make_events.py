"""make_events.py FOLDER EVENTS: seeded log events, as eight files of JSON Lines."""

import sys
from pathlib import Path

import duckdb

FILES = 8
folder, events = Path(sys.argv[1]), int(sys.argv[2])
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
for number in range(FILES):
    rows = f"SELECT {COLUMNS} FROM range({events * number // FILES}, {events * (number + 1) // FILES}) t(i)"
    db.execute(f"COPY ({rows}) TO $1 (FORMAT json)", [str(folder / f"{number}.jsonl")])
