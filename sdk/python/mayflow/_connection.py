"""What a client shares with its jobs and its persisted datasets."""

import shutil
import tempfile
from collections import deque
from pathlib import Path
from typing import Any

from ._debugger import Relay
from ._engine import Engine
from ._errors import Error
from ._hosting import Host


class Connection:
    def __init__(self, arguments: list[str], variables: dict[str, str], shows_progress: bool, in_process: bool) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="mayflow-"))
        self.relay = Relay(self.folder)
        self.host = Host(self.folder) if in_process else None
        self.shows_progress = shows_progress
        self.shows_prints = False
        # The persisted outputs that nothing refers to. A finalizer may run at any time, so it only adds to this.
        self.unused: deque[str] = deque()
        self._engine = Engine(arguments, self.relay.variables | (self.host.variables if self.host else {}) | variables)
        self._is_open = True

    def call(self, request: str, **fields: object) -> Any:
        if not self._is_open:
            raise Error("the client is closed. Make a new one, and attach to a job with its `job`")
        return self._engine.call(request, **fields)

    def submit(self, action: dict[str, Any]) -> tuple[str, str | None]:
        """Returns the job's ID, and its output if that is in the store."""
        self.delete_unused()
        reply = self._engine.ask("submit", **action)
        try:
            job_id, output = reply.get()
        except KeyboardInterrupt:
            # The engine goes on submitting, and nobody would know of the job.
            self._engine.call("kill", job=reply.get()[0])
            raise
        return job_id, output

    def delete_unused(self) -> None:
        if outputs := [self.unused.popleft() for _ in range(len(self.unused))]:
            self.call("release", outputs=outputs)

    def close(self) -> None:
        self._is_open = False
        self._engine.close()
        self.relay.close()
        if self.host:
            self.host.close()
        shutil.rmtree(self.folder)

    def disown(self) -> None:
        """In a forked process."""
        self._is_open = False
        self._engine.disown()
