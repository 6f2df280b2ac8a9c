"""Following and steering the jobs of one action."""

import linecache
import os
import re
import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from . import _progress
from ._engine import reworded
from ._errors import JobFailed

if TYPE_CHECKING:
    from ._client import Client

# The engine's summary of one job.
Summary = dict[str, Any]

REFRESH_MS = 200
KILL_PATIENCE_MS = 10_000
UNFINISHED = ("PREP", "RUNNING")
USERS_GROUP = "Python"
# A frame that is not followed by its line of source, which a worker does not have for a script or a notebook.
BARE_FRAME = re.compile(r'^  File "(.+)", line (\d+), in .+$(?!\n    )', re.MULTILINE)
WAITS = {
    "nats": "waiting for a JobTracker, and NATS is unreachable",
    "job_tracker": "waiting for a JobTracker: start `mayflow coordinator` on this store, or run `mayflow doctor`",
    "worker": "waiting for a worker: start `mayflow worker` on this store",
    "disk": "waiting for a worker with free disk space",
    "slot": "waiting for a free slot: other jobs are ahead",
    "store": "waiting for the store, which is throttling, failing or refusing requests",
    "function": "waiting for worker functions to start",
}


@dataclass(frozen=True)
class Status:
    """A job at one moment."""

    __module__ = "mayflow"

    state: str
    """`PREP`, `RUNNING`, `SUCCEEDED`, `FAILED`, `KILLED`, or `UNKNOWN` if how it ended cannot be read."""
    progress: float
    """The share of the work that is done, from 0 to 1."""
    diagnostic: str | None
    """Why it failed or was killed, or what it is waiting for."""


class Job:
    """The work of one action. It is several of the engine's jobs if its chain has several shuffles."""

    __module__ = "mayflow"

    def __init__(self, client: "Client", job_ids: list[str]) -> None:
        self._client = client
        self._ids = job_ids
        # Kept once it has ended, so that it can be looked at when its client is closed.
        self._final: list[Summary] | None = None

    @property
    def id(self) -> str:
        """What `Client.job` and the `mayflow job` command take. It is the ID of the chain's last job."""
        return self._ids[-1]

    @property
    def counters(self) -> dict[str, int]:
        """Your counters and then Mayflow's own, such as `BAD_RECORDS`, from the tasks that have finished."""
        own: dict[str, int] = {}
        standard: dict[str, int] = {}
        for summary in self._summaries():
            for group, counters in summary["counters"].items():
                totals = own if group == USERS_GROUP else standard
                for name, amount in counters.items():
                    totals[name] = totals.get(name, 0) + amount
        return own | {name: total for name, total in sorted(standard.items()) if name not in own}

    def status(self) -> Status:
        """The job now."""
        return _status(self._summaries())

    def wait(self, timeout: float | None = None) -> "Job":
        """Waits for the job to end, and returns it.

        Raises:
            JobFailed: It failed, or was killed.
            TimeoutError: It has not ended in `timeout` seconds. It goes on, as it does after Ctrl-C here.
        """
        deadline = None if timeout is None else time.monotonic() + timeout

        def check_time(_: Summary) -> None:
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeoutError(f"{self.id} has not ended in {timeout} s")

        return self._follow(check_time)

    def kill(self) -> None:
        """Asks for the job to be killed. One that is already committing its output still succeeds."""
        self._forget()
        if self._final is None:
            self._client._call("kill", jobs=self._ids)

    def logs(self) -> dict[str, str]:
        """What each attempt has printed, by its ID: the last mebibyte of each."""
        logs: dict[str, str] = {}
        for attempt, text in self._client._call("logs", jobs=self._ids):
            logs[attempt] = logs.get(attempt, "") + text
        return logs

    def __repr__(self) -> str:
        return f"<mayflow.Job {self.id}>"

    def _run(self, check: Callable[[Summary], None] = lambda _: None) -> "Job":
        """Waits for a job that nobody wants if the wait is given up."""
        try:
            return self._follow(check)
        except JobFailed:
            raise
        except BaseException:
            self.kill()
            # The output stays claimed until the job has ended, and the next try may want it at once.
            self._client._call("wait", jobs=[self.id], timeout_ms=KILL_PATIENCE_MS)
            raise

    def _follow(self, check: Callable[[Summary], None]) -> "Job":
        """`check` gets the summary of the chain's last job, until that ends."""
        progress = _progress.start(self._client._shows_progress)
        outcome = "was left"
        try:
            while self._final is None:
                summaries = self._client._call("wait", jobs=self._ids, timeout_ms=REFRESH_MS)
                status = _status(summaries)
                if status.state in UNFINISHED:
                    progress.show(status.progress, _activity(summaries), status.diagnostic)
                    self._client._relay.serve(progress.clear)
                    check(summaries[-1])
                else:
                    self._end(summaries)
            outcome = _status(self._final).state.lower()
        finally:
            progress.finish(f"{self.id} {outcome}")
        if lost := _first_lost(self._final):
            raise JobFailed(_explain(lost), lost["id"])
        return self

    def _end(self, summaries: list[Summary]) -> None:
        if _first_lost(summaries):
            # Nothing will read what the chain's other jobs are still making.
            self.kill()
        self._forget()
        self._final = summaries
        for summary in summaries:
            _warn_of_bad_input(summary)
            if summary["state"] == "SUCCEEDED" and summary["diagnostic"]:
                _warn(f"{summary['id']} succeeded, but {summary['diagnostic']}")

    def _forget(self) -> None:
        if self in self._client._unwaited:
            self._client._unwaited.remove(self)

    def _summaries(self) -> list[Summary]:
        summaries: list[Summary] = self._final or self._client._call("status", jobs=self._ids)
        return summaries


def _first_lost(summaries: list[Summary]) -> Summary | None:
    return next((summary for summary in summaries if summary["state"] not in (*UNFINISHED, "SUCCEEDED")), None)


def _status(summaries: list[Summary]) -> Status:
    progress = sum(map(_fraction, summaries)) / len(summaries)
    if lost := _first_lost(summaries):
        return Status(lost["state"], progress, _explain(lost))
    states = {summary["state"] for summary in summaries}
    waiting = next((summary for summary in summaries if summary["waiting_for"] in WAITS), None)
    trouble = waiting and (waiting["diagnostic"] or WAITS[waiting["waiting_for"]])
    return Status(states.pop() if len(states) == 1 else "RUNNING", progress, trouble or None)


def _fraction(summary: Summary) -> float:
    phases = [summary[name]["progress"] for name in ("maps", "reduces") if summary[name]["total"]]
    return 1.0 if summary["state"] == "SUCCEEDED" else sum(phases) / max(1, len(phases))


def _activity(summaries: list[Summary]) -> str:
    place, summary = next(each for each in enumerate(summaries, 1) if each[1]["state"] in UNFINISHED)
    tasks = [
        f"{summary[name]['done']}/{summary[name]['total']} {name}"
        for name in ("maps", "reduces")
        if summary[name]["total"]
    ]
    step = [f"step {place} of {len(summaries)}"] if len(summaries) > 1 else []
    return ", ".join([*step, *tasks, summary["id"]])


def _explain(summary: Summary) -> str:
    fate = {"FAILED": "failed", "KILLED": "was killed"}.get(summary["state"], "has ended, but how is not known")
    diagnostic = BARE_FRAME.sub(_with_source, reworded(summary["diagnostic"] or ""))
    return f"{summary['id']} {fate}: {diagnostic}"


def _with_source(frame: re.Match[str]) -> str:
    source = linecache.getline(frame[1], int(frame[2])).strip()
    return f"{frame[0]}\n    {source}" if source else frame[0]


def _warn_of_bad_input(summary: Summary) -> None:
    counters = summary["counters"].get("Map-Reduce Framework", {})
    for name, what in [("BAD_RECORDS", "bad records"), ("BAD_FILES", "damaged files")]:
        if counters.get(name) and summary["state"] == "SUCCEEDED":
            message = f"{what} were set aside: {counters[name]}, listed in {summary['output']}/_bad_records"
            _warn(message)


def _warn(message: str) -> None:
    """At the user's own line."""
    package = os.path.join(os.path.dirname(__file__), "")
    own_frames = takewhile(lambda frame: frame.filename.startswith(package), reversed(traceback.extract_stack()))
    warnings.warn(message, RuntimeWarning, stacklevel=len(list(own_frames)) + 1)
