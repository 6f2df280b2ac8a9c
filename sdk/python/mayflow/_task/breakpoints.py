"""`breakpoint()` in a task. On the embedded cluster, the client relays the debugger to its own terminal or notebook."""

import fcntl
import io
import os
import pdb
import select
import socket
import sys
import time
from types import FrameType
from typing import IO, Any

from . import listings
from .channel import Channel
from .context import RELAY_VARIABLE

# A task that waits for a person says this often that it is alive.
PATIENCE_SECONDS = 0.5


class Relay:
    """The debugger's input and output. Each prompt is one connection, which brings back one line."""

    def __init__(self, path: str, channel: Channel) -> None:
        self._path = path
        self._channel = channel
        self._output: list[str] = []
        self._turn: IO[str] | None = None

    def write(self, text: str) -> None:
        self._output.append(text)

    def flush(self) -> None:
        """What is written goes with the next prompt."""

    def readline(self) -> str:
        self._wait_for_turn()
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(self._path)
            connection.sendall("".join(self._output).encode(errors="replace"))
            connection.shutdown(socket.SHUT_WR)
            self._output.clear()
            while not select.select([connection], [], [], PATIENCE_SECONDS)[0]:
                self._channel.send(b"A")
            return connection.makefile(encoding="utf-8").read()

    def _wait_for_turn(self) -> None:
        """One task talks to the person at a time."""
        self._turn = self._turn or open(self._path + ".lock", "w")
        while True:
            try:
                return fcntl.flock(self._turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._channel.send(b"A")
                time.sleep(PATIENCE_SECONDS)

    def close(self) -> None:
        if self._turn is not None:
            self._turn.close()
        self._turn = None


class Debugger(pdb.Pdb):
    def __init__(self, stream: Any) -> None:
        super().__init__(stdin=stream, stdout=stream, skip=["mayflow._task.*"], nosigint=True, readrc=False)
        self.stream = stream

    def set_continue(self) -> None:
        super().set_continue()
        if isinstance(self.stream, Relay):
            self.stream.close()


_stream: Any = None


def stop_at(frame: FrameType, channel: Channel) -> None:
    global _stream
    _stream = _stream or _open_stream(channel)
    if _stream is None:
        print("A breakpoint was passed. It stops on the embedded cluster, or under `mayflow job replay`")
        return
    _stream.write(listings.hide_changed())
    Debugger(_stream).set_trace(frame)


def _open_stream(channel: Channel) -> Any:
    if RELAY_VARIABLE in os.environ:
        return Relay(os.environ[RELAY_VARIABLE], channel)
    try:
        terminal = os.open("/dev/tty", os.O_RDWR)
    except OSError:
        return None
    # Only a replay is in the foreground. A worker that was started from a terminal does not own it.
    if os.tcgetpgrp(terminal) != os.getpgrp():
        os.close(terminal)
        return None
    return io.TextIOWrapper(io.FileIO(terminal, "r+"), line_buffering=True)


def end_session() -> None:
    sys.settrace(None)
    if isinstance(_stream, Relay):
        _stream.close()
