"""checked_revenue.py FOLDER [REQUIREMENT...]: runs the example `revenue.py` on tables that it puts in FOLDER.

It succeeds only if the answer is what plain Python gives. With no requirements, the workers are taken to be on
this machine, and use this Python's packages.
"""

import random
import runpy
import sys
import sysconfig
from collections import Counter
from datetime import date
from decimal import Decimal
from pathlib import Path

import mayflow

folder, *requirements = sys.argv[1:]
rng = random.Random(5)
orders = [
    {"o_orderkey": key, "o_custkey": rng.randrange(300), "o_orderdate": date(rng.randrange(1993, 1998), 6, 1)}
    for key in range(3000)
]
items = [
    {"l_orderkey": rng.randrange(3100), "l_extendedprice": Decimal(rng.randrange(10**6)) / 100} for _ in range(9000)
]
customers = {order["o_orderkey"]: order["o_custkey"] for order in orders if order["o_orderdate"].year >= 1995}
expected = Counter()
for item in items:
    if item["l_orderkey"] in customers:
        expected[customers[item["l_orderkey"]]] += item["l_extendedprice"]

print("ready", flush=True)
example = runpy.run_path(str(Path(__file__).parents[2] / "sdk/python/examples/revenue.py"))
with mayflow.Client(requirements=[]):
    mayflow.from_items(orders, 2).write_parquet(
        f"{folder}/orders", schema="o_orderkey:int32,o_custkey:int,o_orderdate:date"
    )
    mayflow.from_items(items, 3).write_parquet(f"{folder}/items", schema="l_orderkey:int,l_extendedprice:decimal(15,2)")
# Small enough for several reduces, and for each of those to make several calls.
settings = {"mayflow.partition.max.bytes": 200_000, "mayflow.input.pack": False}
variables = {} if requirements else {"PYTHONPATH": sysconfig.get_path("platlib")}
with mayflow.Client(settings=settings, requirements=requirements, env=variables):
    example["totals"](f"{folder}/orders", f"{folder}/items").write_parquet(f"{folder}/revenue")
    rows = mayflow.read_parquet(f"{folder}/revenue").collect()
assert sorted((row["o_custkey"], row["revenue"]) for row in rows) == sorted(expected.items())
