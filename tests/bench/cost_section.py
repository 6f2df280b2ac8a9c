"""A model of large sorts: the requests that a dry run foresees, at AWS's list prices for us-east-1."""

import shutil
from collections import Counter

from measure import header, measure, row
from servers import DIRECT, cluster, fs, new_prefix, requests_seen
from work import BENCH, MAYFLOW, SORT

TB = 10**12
READ_BYTES = 4 << 20
BYTES_PER_SECOND = 75e6
WORKERS = 1000
# Dollars for one slot's second: 1,769 MB of Lambda, or a core and 2 GB of Fargate Spot at 70% off.
SLOT_PRICES = {
    "x86": 1769 / 1024 * 0.0000166667,
    "Graviton": 1769 / 1024 * 0.0000133334,
    "Spot": (0.04048 + 2 * 0.004445) * 0.3 / 3600,
}


def model(_: int) -> None:
    names = ["TB", "Maps, merges, reduces", "GETs", "PUTs and POSTs", "Minutes", "Requests $"]
    header("A model of large sorts", *names, *(f"$ for each TB, {name}" for name in SLOT_PRICES))
    folder = BENCH / "sparse"
    for terabytes in (1, 100):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for number in range(terabytes):
            with (folder / str(number)).open("wb") as file:
                file.write(b"line\n" * 1000)
                file.truncate(TB)
        dry_run = [MAYFLOW, "run", "sort", "--dry-run", "--json", folder, new_prefix()]
        plan = measure(dry_run, DIRECT | {"MAYFLOW_STORE": new_prefix()}).status
        requests = plan["estimate"]["requests"]
        # The input stands on disk here, so the dry run leaves out reading it.
        input_gets = plan["bytes"] // READ_BYTES + plan["maps"]
        dollars = plan["estimate"]["usd"] + input_gets * 0.0004 / 1000
        seconds = plan["bytes"] * (6 if plan["merges"] else 4) / BYTES_PER_SECOND
        tasks = "; ".join(f"{plan[kind]:,}" for kind in ("maps", "merges", "reduces"))
        counts = (f"{count:,}" for count in (requests["GET"] + input_gets, requests["PUT"] + requests["POST"]))
        totals = ((dollars + seconds * price) / terabytes for price in SLOT_PRICES.values())
        row(terabytes, tasks, *counts, round(seconds / WORKERS / 60), dollars, *totals)
    shutil.rmtree(folder)
    check_model()


def check_model() -> None:
    """A real sort, whose splits and parts are as large as the model's."""
    with cluster(0) as variables:
        source, output = new_prefix(), new_prefix()
        fs("put", SORT.data(), source)
        job = [MAYFLOW, "run", "sort", "--json", source, output]
        foreseen = measure([*job, "--dry-run"], variables).status["estimate"]["requests"]
        before = len(requests_seen())
        measure(job, variables)
        seen = Counter("LIST" if "list-type" in line else line.split()[1] for line in requests_seen()[before:])
        header("The model against a counting proxy", "Sort, 1 GB", "GETs", "PUTs and POSTs")
        for name, counts in [("Foreseen", foreseen), ("Seen", seen)]:
            row(name, counts["GET"], counts["PUT"] + counts["POST"])
        fs("rm", "-r", source, output)
