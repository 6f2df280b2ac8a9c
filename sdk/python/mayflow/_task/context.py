"""What a function can ask of the task that it runs in."""

import operator
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from .._errors import Error

if TYPE_CHECKING:
    from .channel import Channel
    from .feeds import MapFeed

# The path of the socket by which the client relays a debugger, on the embedded cluster.
RELAY_VARIABLE = "MAYFLOW_PYTHON_DEBUGGER"
# That of the socket at which a client takes over each task's channel, to run its functions in its own interpreter.
HOST_VARIABLE = "MAYFLOW_PYTHON_HOST"


class Task:
    """The attempt that this process is running."""

    def __init__(self, side_files: str, order: dict[str, Any], channel: "Channel") -> None:
        """`order` is the engine's."""
        self.side_files = side_files
        self.channel = channel
        # The folder of what earlier stages have made for each task of this one.
        self.broadcasts: str = order["broadcasts"] or ""
        # How the names of the files of the user's own modules start.
        self.modules: str | tuple[str, ...] = os.path.join(side_files, ".mayflow", "modules", "")
        self.budget_bytes: int = order["budget_bytes"]
        self.partition_bytes: int = order["partition_bytes"]
        self.room_bytes: int = order["room_bytes"]
        self.partition: int = order["partition"]
        self.reduces: int = order["reduces"]
        # How many of its stage's maps may run at one time.
        self.maps_at_once: int = order["maps_at_once"]
        # The columns that its latest rows had as batches.
        self.like: str | None = order["like"]
        # What a function has raised on, if its feed cannot tell.
        self.subject: str | None = None
        self.counters: dict[str, int] = {}
        self.file: str | None = None
        # False while the work is on many records at once, so that an exception is not blamed on the last one read.
        self.is_on_record = True
        # None in a reduce.
        self.feed: MapFeed | None = None
        # What each operator keeps for as long as the attempt lasts, and what must then be ended.
        self.kept: dict[object, Any] = {}
        self.endings = ExitStack()
        # The time in each of the user's functions.
        self.seconds: dict[str, float] = {}


class Scope:
    """What stands for the task: in a call that runs beside others, or in a unit test."""

    def __init__(self, file: str | None) -> None:
        self.file = file
        self.counters: dict[str, int] = {}
        self.side_files: Mapping[str, str | os.PathLike[str]] = {}
        self.secrets: Mapping[str, str] = {}


running: Task | None = None
scope: ContextVar[Scope | None] = ContextVar("scope", default=None)


def current() -> Task:
    if running is None:
        raise Error("this works only in a function that a task is running. In a test, give it to `mayflow.mock_task`")
    return running


@contextmanager
def between_records() -> Iterator[None]:
    task = current()
    before = task.is_on_record
    task.is_on_record = False
    # After an exception it stays false, for whoever reports that.
    yield
    task.is_on_record = before


class Counter:
    """A total that a job's tasks add to. Each task counts once, however often it is tried."""

    __module__ = "mayflow"

    def __init__(self, name: str) -> None:
        self.name = name

    def add(self, amount: int = 1) -> None:
        """Adds a whole number. Outside a task it does nothing, so that a function can be tested by itself."""
        if (owner := scope.get() or running) is not None:
            owner.counters[self.name] = owner.counters.get(self.name, 0) + operator.index(amount)


def counter(name: str) -> Counter:
    """The counter of this name, which `Job.counters` shows. A job may have 120."""
    if not isinstance(name, str):
        raise TypeError(f"a counter's name is a str, not {type(name).__name__}")
    return Counter(name)


def side_file(name: str) -> str:
    """The path of the task's copy of a file or a folder that was given to `Client(files=...)`."""
    if (given := scope.get()) and name in given.side_files:
        return os.fspath(given.side_files[name])
    path = os.path.join(current().side_files, name)
    if not os.path.exists(path):
        raise Error(f"the job has no side file named {name!r}. Give it to Client(files=[...])")
    return path


def secret(name: str) -> str:
    """The value of a secret that was named in `Client(secrets=...)`."""
    if (given := scope.get()) and name in given.secrets:
        return given.secrets[name]
    current()
    if name not in os.environ:
        raise Error(f"the job has no secret named {name!r}. Name it in Client(secrets={{...}})")
    return os.environ[name]


def input_file() -> str:
    """The path or URL of the file that the record at hand came from. It is known until the first shuffle."""
    given = scope.get()
    if given and given.file is not None:
        return given.file
    task = current()
    if given or task.file is None or not task.is_on_record:
        later = "any shuffle, `persist`, `map_partitions` or `map_batches`"
        raise Error(f"no file is being read here. Call `input_file` before {later}")
    return task.file


@contextmanager
def mock_task(
    *,
    input_file: str | os.PathLike[str] | None = None,
    side_files: Mapping[str, str | os.PathLike[str]] | None = None,
    secrets: Mapping[str, str] | None = None,
) -> Iterator[dict[str, int]]:
    """For a unit test that calls a function itself: what `input_file`, `side_file` and `secret` give in this block.

    `as` gives the counters that are added to in it.
    """
    given = Scope(None if input_file is None else os.fspath(input_file))
    given.side_files, given.secrets = side_files or {}, secrets or {}
    token = scope.set(given)
    try:
        yield given.counters
    finally:
        scope.reset(token)
