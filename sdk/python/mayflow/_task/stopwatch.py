"""The time in each of the user's functions. It comes from samples of the task's stack, so a call costs nothing.

A thread gets the interpreter, and on a busy machine a core, mostly when the task waits. So it measures only waiting.
A timer's signal, which comes only while the task computes, measures the rest.
"""

import _thread
import functools
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType

from . import failures

# The first look comes soon, for the sake of short tasks.
FIRST_PAUSE, LONGEST_PAUSE = 0.002, 0.02
MOST_FUNCTIONS = 12
LIBRARIES = ("site-packages", "dist-packages", os.path.join(".mayflow", "packages", ""), "<frozen ", "<string>")
STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")
# The files of ours that call nothing but what the user has given them.
CALLERS = ("operators.py", "shuffles.py")


class _Samples:
    def __init__(self, share_of: Callable[[float, float], float]) -> None:
        """`share_of` takes the seconds since the last sample and those of them on a core. It gives those to count."""
        self._share_of = share_of
        self._last = time.monotonic(), time.process_time()
        self.seconds: dict[CodeType, float] = {}

    def take(self, frame: FrameType | None) -> None:
        (then, spent_then), self._last = self._last, (time.monotonic(), time.process_time())
        elapsed = self._last[0] - then
        share = self._share_of(elapsed, min(elapsed, self._last[1] - spent_then))
        for code in _at_work(frame):
            self.seconds[code] = self.seconds.get(code, 0) + share


@contextmanager
def timing(seconds: dict[str, float]) -> Iterator[None]:
    """Adds up the time that this thread spends in each function, and in what that calls."""
    computing = _Samples(lambda _, busy: busy)
    with _by_signal(computing) as has_signal:
        waiting = _Samples(lambda elapsed, busy: elapsed - busy * has_signal)
        with _by_thread(waiting):
            yield
    for code, spent in (*computing.seconds.items(), *waiting.seconds.items()):
        name = _name_of_code(code)
        seconds[name] = seconds.get(name, 0) + spent


@contextmanager
def _by_signal(samples: _Samples) -> Iterator[bool]:
    try:
        signal.signal(signal.SIGPROF, lambda _, frame: samples.take(frame))
    except ValueError:
        # Only the main thread has signals, and `in_process` runs tasks on others.
        has_signal = False
    else:
        has_signal = True
        signal.siginterrupt(signal.SIGPROF, False)
        signal.setitimer(signal.ITIMER_PROF, FIRST_PAUSE, LONGEST_PAUSE)
    try:
        yield has_signal
    finally:
        if has_signal:
            signal.setitimer(signal.ITIMER_PROF, 0)


@contextmanager
def _by_thread(samples: _Samples) -> Iterator[None]:
    watched = _thread.get_ident()
    goes_on, has_ended = _thread.allocate_lock(), _thread.allocate_lock()

    def watch() -> None:
        pause = FIRST_PAUSE
        while not goes_on.acquire(timeout=pause):
            samples.take(sys._current_frames().get(watched))
            pause = min(2 * pause, LONGEST_PAUSE)
        has_ended.release()

    goes_on.acquire()
    has_ended.acquire()
    _thread.start_new_thread(watch, ())
    try:
        yield
    finally:
        goes_on.release()
        has_ended.acquire()


def longest(seconds: dict[str, float]) -> list[tuple[str, int]]:
    """In milliseconds."""
    ranked = sorted(seconds.items(), key=lambda pair: -pair[1])
    return [(name, round(spent * 1000)) for name, spent in ranked[:MOST_FUNCTIONS]]


def name_of(function: object) -> str:
    """Such as `parse (job.py:12)`."""
    function = _unwrapped(function)
    code = getattr(function, "__code__", None)
    if type(code) is CodeType:
        return _name_of_code(code)
    return str(getattr(function, "__qualname__", type(function).__name__))


def _unwrapped(function: object) -> object:
    """A class that stands for its instance has `__wrapped__` too."""
    while isinstance(function, functools.partial):
        code = getattr(function.func, "__code__", None)
        function = function.args[0] if type(code) is CodeType and failures.is_own(code.co_filename) else function.func
    return getattr(function, "__wrapped__", function)


def _name_of_code(code: CodeType) -> str:
    name = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2].replace("<lambda>", "lambda")
    is_cell = "ipykernel_" in code.co_filename or code.co_filename.startswith("<ipython")
    return f"{name} ({'cell' if is_cell else os.path.basename(code.co_filename)}:{code.co_firstlineno})"


def _at_work(frame: FrameType | None) -> set[CodeType]:
    """The user's functions above the nearest frame of ours. One below that only waits for its next item."""
    codes = set()
    last = None
    while frame is not None and not failures.is_own(frame.f_code.co_filename):
        last = frame.f_code
        if _is_users(last.co_filename) and (last.co_name == "<lambda>" or not last.co_name.startswith("<")):
            codes.add(last)
        frame = frame.f_back
    # A library's function that was given to an operator.
    if last is not None and not codes and frame is not None and frame.f_code.co_filename.endswith(CALLERS):
        codes.add(last)
    return codes


@functools.cache
def _is_users(file: str) -> bool:
    return not file.startswith(STANDARD_LIBRARY) and not any(mark in file for mark in LIBRARIES)
