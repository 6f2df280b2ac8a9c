"""The client's end of a breakpoint in an embedded task: it shows each prompt, and sends back what is typed."""

import select
import socket
from collections.abc import Callable
from pathlib import Path

from ._task.context import RELAY_VARIABLE

# A socket's path may have little more.
MAX_PATH_BYTES = 100


class Relay:
    def __init__(self, folder: Path) -> None:
        path = folder / "debugger"
        self._listener = socket.socket(socket.AF_UNIX)
        self.variables: dict[str, str] = {}
        if len(bytes(path)) <= MAX_PATH_BYTES:
            self._listener.bind(bytes(path))
            self._listener.listen()
            self.variables[RELAY_VARIABLE] = str(path)

    def serve(self, make_room: Callable[[], None]) -> None:
        """Answers the prompts that are waiting."""
        while self.variables and self._has_caller():
            make_room()
            with self._listener.accept()[0] as connection:
                output, _, prompt = connection.makefile(encoding="utf-8").read().rpartition("\n")
                if output:
                    print(output)
                try:
                    connection.sendall(input(prompt).encode() + b"\n")
                except (EOFError, BrokenPipeError):
                    # No line tells the debugger to quit, and a task that was killed needs none.
                    print()

    def close(self) -> None:
        self._listener.close()

    def _has_caller(self) -> bool:
        poller = select.poll()
        poller.register(self._listener, select.POLLIN)
        return bool(poller.poll(0))
