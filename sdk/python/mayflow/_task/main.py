"""A task's process. It runs the attempts of one job, of any of its stages, one after another."""

import faulthandler
import gc
import io
import json
import os
import sys
import time
from itertools import chain, islice
from typing import Any

from . import batches, context, failures, operators
from .channel import Channel
from .collector import Collector
from .feeds import MapFeed, ReduceFeed
from .program import Program, load, unload

OBJECTS_BETWEEN_COLLECTIONS = 20_000


def main() -> None:
    channel = Channel()
    shipped = os.path.dirname(sys.path[0])
    sys.path[1:1] = [os.path.join(shipped, "modules"), os.path.join(shipped, "packages")]
    # What was printed just before a crash must not be lost, and nothing that is printed may fail the task.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    # The frames of C would push those of Python out of the end of the log, which an error quotes.
    faulthandler.enable(**({"c_stack": False} if sys.version_info >= (3, 14) else {}))
    # Each batch is thousands of new objects, and by default every 700 start a search for cycles.
    gc.freeze()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    sys.breakpointhook = lambda *_, **__: _stop(channel)
    cpu_seconds = 0.0
    frozen_modules = len(sys.modules)
    while True:
        order = json.loads(channel.receive()[1])
        if context.running is not None and context.running.broadcasts not in ("", order["broadcasts"]):
            from .tables import forget_tables

            forget_tables()
            batches.forget_broadcasts()
        task = context.Task(os.path.dirname(shipped), order, channel.ask)
        context.running = task
        report = _attempt(order, os.path.join(shipped, f"program-{order['stage']}"), channel)
        spent = _cpu_seconds() - cpu_seconds
        cpu_seconds += spent
        counted = {"counters": list(task.counters.items()), "cpu_ms": round(spent * 1000)}
        channel.send_json(b"D", {**report, **counted, "like": task.like})
        unload()
        # A library such as pandas is here to stay, and would slow each later search for cycles.
        if len(sys.modules) > frozen_modules:
            frozen_modules = len(sys.modules)
            gc.freeze()


def _attempt(order: dict[str, Any], program_file: str, channel: Channel) -> dict[str, object]:
    feed: MapFeed | ReduceFeed | None = None
    try:
        program, watch = load(program_file, order["maps"])
        if "pdb" in sys.modules:
            sys.modules["pdb"].set_trace = lambda *_, **__: _stop(channel)  # type: ignore[attr-defined]
        if order["role"] == "reduce":
            feed = ReduceFeed(channel)
            report = _reduce(program, feed, channel)
        else:
            feed = MapFeed(channel, program.branches, order["sets_aside"], is_sample=order["role"] == "sample")
            report = _map(program, feed, order["input"] or 0, channel)
        if program.limit is None:
            # A function of `map_partitions` need not read all that it is given.
            for _ in feed.incoming:
                pass
        watch.check_generators()
        report |= {"is_spent": watch.has_left_state(), "is_bound_to_stage": watch.is_bound_to_stage}
    except BaseException as error:
        failure = {**failures.describe(error), **(feed.at_hand() if feed else {})}
        _flush()
        channel.send_json(b"X", failure)
        # The engine ends this process. Ending it here could pass for a crash.
        while True:
            channel.receive()
    _flush()
    return report


def _map(program: Program, feed: MapFeed, first_input: int, channel: Channel) -> dict[str, object]:
    records = {}
    if program.shuffle is None:
        items = chain.from_iterable(items for _, items in feed.runs(first_input))
        records["MAP_OUTPUT_RECORDS"] = program.sink.write(islice(items, program.limit), channel)
    else:
        collector = Collector(channel)
        for side, items_of_side in feed.runs(first_input):
            program.shuffle.map(items_of_side, side, collector)
        records["MAP_OUTPUT_RECORDS"] = collector.records
    # The engine's own count of the input is right, unless that is of blocks.
    if feed.has_read_blocks:
        records["MAP_INPUT_RECORDS"] = feed.records
    return {"records": list(records.items()), "hot_keys": []}


def _reduce(program: Program, feed: ReduceFeed, channel: Channel) -> dict[str, object]:
    assert program.shuffle is not None, "only a stage with a shuffle has reduces"
    items = operators.run(program.after_shuffle, program.shuffle.reduce(feed))
    written = program.sink.write(islice(items, program.limit), channel)
    return {"records": [("REDUCE_OUTPUT_RECORDS", written)], "hot_keys": feed.hot_keys()}


def _stop(channel: Channel) -> None:
    # The debugger takes long to import.
    from . import breakpoints

    breakpoints.stop_at(sys._getframe(2), channel)


def _flush() -> None:
    if breakpoints := sys.modules.get(f"{__package__}.breakpoints"):
        breakpoints.end_session()
    sys.stdout.flush()
    sys.stderr.flush()


def _cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system
