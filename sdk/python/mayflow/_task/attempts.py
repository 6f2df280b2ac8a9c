"""One attempt, from the engine's order to the last frame."""

import os
import sys
import time
from collections.abc import Callable
from itertools import chain, islice
from typing import Any

from . import context, failures, operators, stopwatch
from .channel import Channel
from .collector import Collector
from .feeds import MapFeed, ReduceFeed
from .program import Program

Report = dict[str, object]
# Gives the program, and what checks at the end on the state that it has left.
Load = Callable[[], tuple[Program, Callable[[], Report]]]


def run(task: context.Task, order: dict[str, Any], load: Load) -> tuple[bytes, Report]:
    """Returns the frame that ends it."""
    feed: MapFeed | ReduceFeed | None = None
    context.running = task
    try:
        with task.endings:
            program, check_state = load()
            task.endings.enter_context(stopwatch.timing(task.seconds))
            if order["role"] == "reduce":
                feed = ReduceFeed(task.channel)
                report = _reduce(program, feed, task.channel)
            else:
                is_sample = order["role"] == "sample"
                feed = task.feed = MapFeed(task.channel, program.branches, order["sets_aside"], is_sample)
                report = _map(program, feed, order["input"] or 0, task.channel)
            if program.limit is None:
                # A function of `map_partitions` need not read all that it is given.
                for _ in feed.incoming:
                    pass
        report |= check_state()
    except BaseException as error:
        return b"X", {**failures.describe(error), **(feed.at_hand() if feed else {})}
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    measured = {"counters": list(task.counters.items()), "functions": stopwatch.longest(task.seconds)}
    return b"D", {**report, **measured, "like": task.like}


def _map(program: Program, feed: MapFeed, first_input: int, channel: Channel) -> Report:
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


def _reduce(program: Program, feed: ReduceFeed, channel: Channel) -> Report:
    assert program.shuffle is not None, "only a stage with a shuffle has reduces"
    items = operators.run(program.after_shuffle, program.shuffle.reduce(feed))
    written = program.sink.write(islice(items, program.limit), channel)
    return {"records": [("REDUCE_OUTPUT_RECORDS", written)], "hot_keys": feed.hot_keys()}


def cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system
