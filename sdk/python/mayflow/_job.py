"""Following and steering the job of one action."""

import os
import re
import time
import traceback
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from . import _progress
from ._connection import Connection
from ._errors import JobFailed
from ._printed import Printed

# The engine's summary of one job.
Summary = dict[str, Any]

REFRESH_MS = 200
KILL_PATIENCE_MS = 10_000
UNFINISHED = ("PREP", "RUNNING")
MOST_REPORTED = 20
USERS_GROUP = "Python"
# A frame that is not followed by its line of source, which a worker does not have for a script or a notebook.
BARE_FRAME = re.compile(r'^  File "(.+)", line (\d+), in .+$(?!\n    )', re.MULTILINE)
ON_BAD_RECORDS = "`max_bad_records=` on a source sets bad records aside, but not for a shuffle's own functions"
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
    """A job at one moment.

    Attributes:
        state: `PREP`, `RUNNING`, `SUCCEEDED`, `FAILED`, `KILLED`, or `UNKNOWN` if how it ended cannot be read.
        progress: The share of the work that is done, from 0 to 1.
        diagnostic: Why it failed or was killed, or what it is waiting for.
    """

    __module__ = "mayflow"

    state: str
    progress: float
    diagnostic: str | None


@dataclass(frozen=True)
class Replaced:
    """A partition that a job has replaced.

    Attributes:
        partition: Such as `day=2026-01-05/region=eu`. It is empty if the output has no partitions.
        rows_before: None if another tool wrote some of its files, and did not count their rows.
        rows_after: How many it has now.
    """

    __module__ = "mayflow"

    partition: str
    rows_before: int | None
    rows_after: int

    def __str__(self) -> str:
        before = "uncounted" if self.rows_before is None else self.rows_before
        return f"{self.partition or 'the output'}: {before} rows before, {self.rows_after} after"


class Job:
    """The work of one action, however many shuffles its chain has."""

    __module__ = "mayflow"

    def __init__(self, connection: Connection, job_id: str, sources: Mapping[str, list[str]] | None = None) -> None:
        """`sources` has the lines of its functions' files as they were when this process submitted it, if it did."""
        self._connection = connection
        self._id = job_id
        self._sources = sources or {}
        self._printed = Printed(connection, job_id) if connection.shows_prints and sources is not None else None
        # Kept once it has ended, so that it can be looked at when its client is closed.
        self._final: Summary | None = None
        # Until it is killed, or is seen to end.
        self._is_wanted = True

    @property
    def id(self) -> str:
        """What `Client.job` and the `mayflow job` command take."""
        return self._id

    @property
    def counters(self) -> dict[str, int]:
        """Your counters and then Mayflow's own, such as `BAD_RECORDS`, from the tasks that have finished."""
        groups = dict(self._summary()["counters"])
        own: dict[str, int] = groups.pop(USERS_GROUP, {})
        standard = sorted(counter for counters in groups.values() for counter in counters.items())
        return own | {name: total for name, total in standard if name not in own}

    @property
    def replaced(self) -> list[Replaced]:
        """The first thousand partitions that it has replaced, once it has succeeded."""
        return [Replaced(**partition) for partition in self._summary().get("replaced", [])]

    def status(self) -> Status:
        """The job now."""
        return _status(self._summary(), self._sources)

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
        self._is_wanted = False
        if self._final is None:
            self._connection.call("kill", job=self.id)

    def logs(self) -> dict[str, str]:
        """What each attempt has printed, by its ID: the last mebibyte of each."""
        logs: dict[str, str] = {}
        for attempt, text in self._connection.call("logs", job=self.id):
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
            self._connection.call("wait", job=self.id, timeout_ms=KILL_PATIENCE_MS)
            raise

    def _follow(self, check: Callable[[Summary], None]) -> "Job":
        """`check` gets each summary until the job ends."""
        progress = _progress.start(self._connection.shows_progress)
        outcome = "was left"
        try:
            while self._final is None:
                summary = self._connection.call("wait", job=self.id, timeout_ms=REFRESH_MS)
                if self._printed:
                    self._printed.show_new(progress.clear, is_last=summary["state"] not in UNFINISHED)
                if summary["state"] in UNFINISHED:
                    status = _status(summary, self._sources)
                    progress.show(status.progress, _activity(summary), status.diagnostic)
                    self._connection.relay.serve(progress.clear)
                    check(summary)
                else:
                    progress.clear()
                    self._end(summary)
            outcome = self._final["state"].lower()
        finally:
            progress.finish(f"{self.id} {outcome}")
        if self._final["state"] != "SUCCEEDED":
            raise JobFailed(_explain(self._final, self._sources), self.id)
        return self

    def _end(self, summary: Summary) -> None:
        self._is_wanted = False
        self._final = summary
        if self._connection.shows_progress:
            self._report_replaced()
        _warn_of_bad_input(summary)
        if summary["state"] == "SUCCEEDED" and summary["diagnostic"]:
            _warn(f"{self.id} succeeded, but {summary['diagnostic']}")

    def _report_replaced(self) -> None:
        replaced = [each for each in self.replaced if each.partition]
        more = [f"{len(replaced) - MOST_REPORTED} more partitions"] if len(replaced) > MOST_REPORTED else []
        for each in [*replaced[:MOST_REPORTED], *more]:
            _progress.say(f"{self.id} replaced {each}")

    def _summary(self) -> Summary:
        summary: Summary = self._final or self._connection.call("status", job=self.id)
        return summary


def _status(summary: Summary, sources: Mapping[str, list[str]]) -> Status:
    state = summary["state"]
    stages = summary.get("stages", [summary])
    progress = sum(map(_fraction, stages)) / len(stages)
    if state not in (*UNFINISHED, "SUCCEEDED"):
        return Status(state, progress, _explain(summary, sources))
    cause = WAITS.get(summary["waiting_for"])
    return Status(state, progress, cause and (summary["diagnostic"] or cause))


def _fraction(stage: Summary) -> float:
    phases = [stage[name]["progress"] for name in ("maps", "reduces") if stage[name]["total"]]
    return 1.0 if stage["state"] == "SUCCEEDED" else sum(phases) / max(1, len(phases))


def _activity(summary: Summary) -> str:
    stages = summary.get("stages", [summary])
    unfinished = (each for each in enumerate(stages, 1) if each[1]["state"] != "SUCCEEDED")
    number, stage = next(unfinished, (len(stages), stages[-1]))
    tasks = [
        f"{stage[name]['done']}/{stage[name]['total']} {name}" for name in ("maps", "reduces") if stage[name]["total"]
    ]
    place = [f"stage {number} of {len(stages)}"] if len(stages) > 1 else []
    return ", ".join([*place, *tasks, summary["id"]])


def _explain(summary: Summary, sources: Mapping[str, list[str]]) -> str:
    def with_source(frame: re.Match[str]) -> str:
        line = int(frame[2])
        source = "".join(sources.get(frame[1], [])[line - 1 : line]).strip()
        return f"{frame[0]}\n    {source}" if source else frame[0]

    fate = {"FAILED": "failed", "KILLED": "was killed"}.get(summary["state"], "has ended, but how is not known")
    diagnostic = BARE_FRAME.sub(with_source, summary["diagnostic"] or "")
    if "cannot map the record" in diagnostic and "max_bad_records" not in diagnostic:
        cause, start, replay = diagnostic.partition("\nTo run it again")
        diagnostic = f"{cause}\n{ON_BAD_RECORDS}{start}{replay}"
    return f"{summary['id']} {fate}: {diagnostic}"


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
