"""`map` for a function that calls a service: side by side, in order, at a rate, and again if it fails.

One event loop, on a thread of its own, paces all the calls. It lasts as long as the process, as a client that is bound
to it may.
"""

import asyncio
import concurrent.futures
import contextvars
import inspect
import random
import threading
import time
from collections import deque
from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, NamedTuple

from . import context, failures, stopwatch
from .copies import copy_for_call, lasting_copy
from .operators import Calls

# While one call is slow, each of the others' places may get this far ahead of it.
RECORDS_AHEAD = 16
FIRST_BACKOFF, LONGEST_BACKOFF = 0.25, 30.0
LONGEST_RETRY_AFTER = 300.0
# A turn that comes this late is made up for, and all turns are that much further apart.
SLACK = 0.01
ALIVE_SECONDS = 1.0


class Result(NamedTuple):
    value: Any = None
    error: BaseException | None = None
    # Those of its last try.
    counters: dict[str, int] | None = None


Future = concurrent.futures.Future[Result]


def outcomes(records: Iterator[list[Any]], calls: Calls) -> Iterator[list[Any] | Exception]:
    """The results for each record's items, or why there are none. Each is given with its record at hand."""
    task = context.current()
    feed = task.feed
    assert feed is not None, "calls are made only in maps"
    caller = _Caller(calls, task)
    task.endings.callback(caller.stop)
    waiting: deque[tuple[Any, list[Future]]] = deque()

    def oldest() -> Iterator[list[Any] | Exception]:
        place, futures = waiting.popleft()
        results = [caller.wait_for(future) for future in futures]
        with feed.revisiting(place):
            error = next((result.error for result in results if result.error), None)
            if error and not (isinstance(error, Exception) and failures.is_records_fault(error)):
                raise error
            yield error if isinstance(error, Exception) else [result.value for result in results]

    for items in records:
        file = task.file if task.is_on_record else None
        waiting.append((feed.hold(), [caller.start(item, file) for item in items]))
        while waiting and (len(waiting) >= calls.concurrency * RECORDS_AHEAD or all(it.done() for it in waiting[0][1])):
            yield from oldest()
    while waiting:
        yield from oldest()
    caller.stop()


class _Caller:
    def __init__(self, calls: Calls, task: context.Task) -> None:
        self._calls = calls
        self._task = task
        self._name = stopwatch.name_of(calls.function)
        self._threads = concurrent.futures.ThreadPoolExecutor(calls.concurrency)
        self._places = asyncio.Semaphore(calls.concurrency)
        self._gate = asyncio.Lock()
        self._interval = 0 if calls.rate is None else (1 + SLACK) * task.maps_at_once / calls.rate
        # The task that ran before this one may just have made a call.
        self._next_turn = time.monotonic() + self._interval
        self._unfinished: set[Future] = set()
        self._is_stopped = False
        self._has_tried = False
        self._next_sign = 0.0

    def start(self, item: Any, file: str | None) -> Future:
        future = asyncio.run_coroutine_threadsafe(self._call(copy_for_call(item), file), _loop())
        self._unfinished.add(future)
        return future

    def wait_for(self, future: Future) -> Result:
        started = time.monotonic()
        self._show_life()
        while not future.done() and not concurrent.futures.wait([future], ALIVE_SECONDS).done:
            self._show_life()
        self._unfinished.remove(future)
        self._task.seconds[self._name] = self._task.seconds.get(self._name, 0) + time.monotonic() - started
        result = future.result()
        for name, amount in (result.counters or {}).items():
            self._task.counters[name] = self._task.counters.get(name, 0) + amount
        return result

    def stop(self) -> None:
        self._is_stopped = True
        for future in self._unfinished:
            future.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _show_life(self) -> None:
        """A task whose calls all hang says nothing, so that it times out."""
        if self._has_tried and time.monotonic() >= self._next_sign:
            self._has_tried, self._next_sign = False, time.monotonic() + ALIVE_SECONDS
            self._task.channel.send(b"A")

    async def _call(self, item: Any, file: str | None) -> Result:
        async with self._places:
            for tries in range(self._calls.retries):
                # The function may change its item before it fails.
                result = await self._try(copy_for_call(item), file)
                if not isinstance(result.error, Exception) or not failures.is_records_fault(result.error):
                    return result
                if (seconds := _retry_after(result.error)) is not None:
                    self._next_turn = max(self._next_turn, time.monotonic() + seconds)
                else:
                    await asyncio.sleep(min(FIRST_BACKOFF * 2**tries, LONGEST_BACKOFF) * _JITTER.uniform(0.5, 1))
            return await self._try(item, file)

    async def _try(self, item: Any, file: str | None) -> Result:
        await self._wait_for_turn()
        scope = context.Scope(file)
        context.scope.set(scope)
        if self._calls.is_async:
            result = _guarded(self._calls.function, item)
        else:
            run = contextvars.copy_context().run
            result = await _loop().run_in_executor(self._threads, run, _guarded, self._calls.function, item)
        if inspect.isawaitable(result.value):
            try:
                result = Result(lasting_copy(await result.value))
            except asyncio.CancelledError as error:
                if self._is_stopped:
                    raise
                result = Result(error=RuntimeError("the call was cancelled").with_traceback(error.__traceback__))
            except (Exception, SystemExit, KeyboardInterrupt) as error:
                result = Result(error=error)
        self._has_tried = True
        return result._replace(counters=scope.counters)

    async def _wait_for_turn(self) -> None:
        async with self._gate:
            while (delay := self._next_turn - time.monotonic()) > 0:
                await asyncio.sleep(delay)
            if self._is_stopped:
                raise asyncio.CancelledError
            self._next_turn = max(self._next_turn, time.monotonic() - SLACK) + self._interval


# Not the module's own, which the user's functions draw from.
_JITTER = random.Random()


def _guarded(function: Any, item: Any) -> Result:
    """A future cannot carry every kind of exception. The result is copied, since the next call may change it."""
    try:
        return Result(lasting_copy(function(item)))
    except BaseException as error:
        return Result(error=error)


def _retry_after(error: BaseException) -> float | None:
    """The seconds that a service has asked for, in an exception of urllib, requests, httpx or aiohttp."""
    headers = getattr(error, "headers", None) or getattr(getattr(error, "response", None), "headers", None)
    text = headers.get("Retry-After") if headers is not None and hasattr(headers, "get") else None
    if not isinstance(text, str):
        return None
    try:
        seconds = float(text) if text[:1].isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
    except ValueError:
        return None
    return min(seconds, LONGEST_RETRY_AFTER) if seconds > 0 else None


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="mayflow-calls", daemon=True).start()
    return loop
