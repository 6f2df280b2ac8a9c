"""Timing commands, and printing medians."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from statistics import median

from peers import SCRATCH


@dataclass
class Run:
    wall: float
    cpu: float
    peak_mib: float
    status: dict


def measure(command: list, variables: dict | None = None) -> Run:
    """CPU time is that of the command and all that it waited for; memory is its largest process's."""
    shutil.rmtree(SCRATCH, ignore_errors=True)
    SCRATCH.mkdir()
    # Otherwise one run pays for writing out what the last one left.
    os.sync()
    environment = {**os.environ, "TMPDIR": str(SCRATCH), "MAYFLOW_STORE": str(SCRATCH / "store"), **(variables or {})}
    with (SCRATCH / "out").open("w+") as out, (SCRATCH / "err").open("w+") as err:
        started = time.monotonic()
        _, status, usage = os.wait4(
            subprocess.Popen(command, stdout=out, stderr=err, env=environment, cwd=SCRATCH).pid, 0
        )
        wall = time.monotonic() - started
    if status != 0:
        sys.exit(f"{command} failed:\n{(SCRATCH / 'err').read_text()[-3000:]}")
    printed = json.loads((SCRATCH / "out").read_text()) if "--json" in command else {}
    return Run(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, printed)


def wall(runs: list[Run]) -> float:
    return median(run.wall for run in runs)


def requests(run: Run) -> int:
    return sum(run.status["receipt"]["requests"].values())


def row(*cells) -> None:
    print(
        "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def header(title: str, *names: str) -> None:
    print(f"\n{title}\n")
    row(*names)
    print("|---" * len(names) + "|")
