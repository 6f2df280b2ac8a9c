"""Showing what the tasks of an embedded job print."""

import time
from collections.abc import Callable

from . import _progress
from ._connection import Connection

MOST_LINES = 200
MOST_BYTES = 32 << 10
# Tasks store their logs no more often.
PAUSE_SECONDS = 1.0


class Printed:
    def __init__(self, connection: Connection, job_id: str) -> None:
        self._connection = connection
        self._job_id = job_id
        # How much of each log has been shown.
        self._offsets: dict[str, int] = {}
        self._lines, self._bytes = MOST_LINES, MOST_BYTES
        self._due = time.monotonic() + PAUSE_SECONDS

    def show_new(self, make_room: Callable[[], None], is_last: bool) -> None:
        if self._lines < 0 or not (is_last or time.monotonic() >= self._due):
            return
        self._due = time.monotonic() + PAUSE_SECONDS
        text, self._offsets, is_cut = self._connection.call(
            "printed", job=self._job_id, offsets=self._offsets, max_bytes=max(self._bytes, 0)
        )
        lines = text.expandtabs().splitlines()
        if lines or is_cut:
            make_room()
        for line in lines[: self._lines]:
            _progress.say(line)
        self._bytes -= len(text.encode())
        self._lines = -1 if is_cut else self._lines - len(lines)
        if self._lines < 0:
            _progress.say(f"[Tasks have printed more. See `mayflow job logs {self._job_id}`]")
