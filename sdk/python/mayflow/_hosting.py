"""Running tasks' functions in the client's own interpreter, for tests.

The engine starts a process for each attempt as ever. That hands its channel over to a thread here, which has the very
functions that the test gave.
"""

import contextvars
import json
import os
import pickle
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from ._debugger import MAX_PATH_BYTES
from ._errors import Error
from ._task import context

if TYPE_CHECKING:
    from ._task.program import Program

# A process has one task at hand, whichever client's it is.
_turn = threading.Lock()


class Hosted(NamedTuple):
    program: "Program"
    # The files of the user's own modules, and the classes of the test.
    files: tuple[str, ...]
    classes: set[type]
    # The variables that tasks are given.
    variables: set[str]
    surroundings: contextvars.Context


class _EngineGone(BaseException):
    pass


def _leave() -> NoReturn:
    raise _EngineGone


class Host:
    def __init__(self, folder: Path) -> None:
        path = folder / "host"
        if len(bytes(path)) > MAX_PATH_BYTES:
            raise Error(f"in_process needs a socket, for which {path} is too long a path. Set TMPDIR to a shorter one")
        self.variables = {context.HOST_VARIABLE: str(path)}
        self._programs: dict[str, Hosted] = {}
        self._is_open = True
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(bytes(path))
        self._listener.listen()
        threading.Thread(target=self._accept, name="mayflow-host", daemon=True).start()

    def keep(self, hosted: Hosted) -> bytes:
        """Returns what stands for it in the job."""
        name = os.urandom(16).hex()
        self._programs[name] = hosted
        return pickle.dumps(name)

    def close(self) -> None:
        self._is_open = False
        # Only a caller wakes the thread that waits for one.
        with socket.socket(socket.AF_UNIX) as caller:
            caller.connect(self.variables[context.HOST_VARIABLE])

    def _accept(self) -> None:
        with self._listener:
            while (connection := self._listener.accept()[0]) and self._is_open:
                threading.Thread(target=self._serve, args=(connection,), name="mayflow-task", daemon=True).start()
            connection.close()

    def _serve(self, connection: socket.socket) -> None:
        from ._task import attempts, program
        from ._task.channel import Channel

        # An attempt that is killed takes its process and its channel with it.
        with connection, suppress(_EngineGone, ConnectionError):
            descriptors = socket.recv_fds(connection, 1, 1)[1] or _leave()
            channel = Channel(descriptors[0], _leave)
            try:
                with connection.makefile("rb") as lines:
                    shipped, variables = json.loads(lines.readline() or _leave())
                order = json.loads(channel.receive()[1])
                hosted = self._programs[pickle.loads(Path(program.path_in(shipped, order["stage"])).read_bytes())]
                task = context.Task(os.path.dirname(shipped), order, channel)
                task.modules = hosted.files
                with _turn, _as_in_task(hosted, variables):
                    started = time.thread_time()
                    kind, report = hosted.surroundings.copy().run(
                        attempts.run, task, order, lambda: (hosted.program, _state_left)
                    )
                channel.send_json(kind, {**report, "cpu_ms": round((time.thread_time() - started) * 1000)})
                connection.recv(1)
            finally:
                channel.close()


def _state_left() -> dict[str, object]:
    return {"is_spent": True, "is_bound_to_stage": False}


@contextmanager
def _as_in_task(hosted: Hosted, variables: dict[str, str]) -> Iterator[None]:
    from ._task import batches, operators, values

    before = {name: os.environ.get(name) for name in {*hosted.variables, "TZ"}}
    _set_variables({name: variables.get(name) for name in before})
    values.shipped_classes.update(hosted.classes)
    values.keep_folds()
    try:
        yield
    finally:
        context.running = None
        values.shipped_classes.clear()
        # One that was built under a mock must not outlast it.
        operators.Built.instances.clear()
        batches.forget_broadcasts()
        _set_variables(before)


def _set_variables(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    time.tzset()
