"""`map` with `concurrency`, `rate` and `retries`, against a service that counts its calls and refuses too many."""

import asyncio
import json
import os
import threading
import time
import urllib.request
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import groupby
from operator import add

import pytest
from conftest import command, eventually, failure_of, lines_of, write

import mayflow

POISON = 13


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        number, service = int(self.path[1:]), self.server
        with service.lock:
            service.calls.append((time.monotonic(), number))
            is_first = number not in service.seen
            service.seen.add(number)
            service.busy += 1
            service.most_busy = max(service.most_busy, service.busy)
        time.sleep(service.seconds * (1 + number % 3))
        with service.lock:
            service.busy -= 1
        is_throttled = is_first and number in service.throttled
        self.send_response(500 if number in service.poisoned else 429 if is_throttled else 200)
        if is_throttled:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(b"%d" % (number * number))

    def log_message(self, *_):
        pass


class Service(ThreadingHTTPServer):
    request_queue_size = 200

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.lock = threading.Lock()
        self.calls, self.seen = [], set()
        self.busy = self.most_busy = 0
        self.seconds, self.poisoned, self.throttled = 0.01, (), ()
        url = f"http://127.0.0.1:{self.server_port}"

        def square(number):
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/{number}") as answer:
                return int(answer.read())

        self.square = square

    def counts(self):
        return Counter(number for _, number in self.calls)

    def seconds_for_all(self):
        return self.calls[-1][0] - self.calls[0][0]


@pytest.fixture
def service():
    with Service() as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        yield service
        service.shutdown()


def test_calls_run_side_by_side_and_keep_their_order(client, service):
    service.seconds = 0.05
    assert mayflow.from_items(range(200), 1).map(service.square, 20).collect() == [n * n for n in range(200)]
    assert 1 < service.most_busy <= 20 and service.counts() == Counter(range(200))


def test_a_function_may_be_async_or_a_class_that_keeps_what_is_bound_to_the_loop(client):
    async def double(number):
        await asyncio.sleep(0.001 * (number % 4))
        return number * 2

    class Session:
        def __init__(self):
            self.loop = asyncio.get_running_loop()

        async def __call__(self, number):
            assert asyncio.get_running_loop() is self.loop
            return await double(number)

    numbers = mayflow.from_items(range(100))
    for doubled in (numbers.map(double), numbers.map(Session, 9), numbers.map(lambda n: double(n), concurrency=5)):
        assert doubled.collect() == list(range(0, 200, 2))


def test_a_poisoned_record_fails_the_job_without_a_second_attempt(client, service):
    service.poisoned = [POISON]
    said = failure_of(mayflow.from_items(range(600), 1).map(service.square, 8, retries=2).count)
    assert "item 13: a call failed in all of its 3 tries" in said and "HTTP Error 500" in said
    assert "max_bad_records" in said
    assert service.counts() - Counter(set(service.counts())) == {POISON: 2}


@pytest.mark.parametrize("before", [None, "distinct", "persist", "map_partitions"])
def test_a_poisoned_record_is_set_aside_alone(client, service, before):
    service.poisoned, square = [POISON, 590], service.square
    write("in", "".join(f"{n}\n" for n in range(600)))
    numbers = mayflow.read_text("in", max_bad_records=2).map(int)
    if before:
        numbers = numbers.map_partitions(iter) if before == "map_partitions" else getattr(numbers, before)()
    with pytest.warns(RuntimeWarning, match="set aside: 2"):
        numbers.map(square, 16, retries=1).map(str).write_text("out")
    assert lines_of("out") == [str(n * n) for n in range(600) if n not in service.poisoned]
    assert service.counts() == Counter([*range(600), *service.poisoned])
    assert mayflow.read_bad_records("out").collect() == ([13, 590] if before else ["13", "590"])


@pytest.mark.parametrize("allowance", [0, 1])
def test_the_record_at_hand_is_the_one_whose_result_goes_on(client, allowance):
    for name in "abc":
        write(f"in/{name}", "".join(f"{name} {n}\n" for n in range(150)))

    def slow(line):
        time.sleep(0.002)
        mayflow.counter("calls").add()
        return line, os.path.basename(mayflow.input_file())

    calls = mayflow.read_text("in", max_bad_records=allowance).map(slow, 10).map(lambda pair: slow(pair[0]), 3)
    job = calls.map(lambda pair: f"{pair[0][0]}{pair[1]}{mayflow.input_file()[-1]}").write_text("out")
    assert Counter(lines_of("out")) == {"aaa": 150, "bbb": 150, "ccc": 150} and job.counters["calls"] == 900
    failing = calls.map(lambda pair: 1 / (pair[0] not in ("a 2", "a 4")))
    said = failure_of(failing.count)
    assert ("offset 16 of" if allowance else "offset 8 of") in said and "in/a" in said


def test_each_try_gets_the_item_as_it_was_and_only_the_last_one_counts(client):
    def flaky(row, tried=set()):  # noqa: B006
        number = row.pop("n")
        mayflow.counter("done").add()
        if number not in tried:
            tried.add(number)
            raise ConnectionError
        return number

    job = mayflow.from_items([{"n": n} for n in range(20)], 1).map(flaky, 20, retries=1).write_text("out")
    assert lines_of("out") == list(map(str, range(20))) and job.counters["done"] == 20


def test_take_makes_few_more_calls_than_it_needs(client, service):
    assert mayflow.from_items(range(5000)).map(service.square, 4).take(3) == [0, 1, 4]
    assert len(service.calls) <= 3 + 4 * 16


def test_a_retry_after_pauses_the_task(client, service):
    service.throttled = [3]
    assert mayflow.from_items(range(6), 1).map(service.square, retries=1).count() == 6
    (refused, _), (again, _) = (call for call in service.calls if call[1] == 3)
    assert again - refused >= 1


@pytest.mark.parametrize("concurrency", [2, 32])
def test_one_rate_holds_across_workers_though_one_is_killed(empty_cluster, service, concurrency):
    empty_cluster.coordinator("--tracker-expiry", "2s")
    for _ in range(2):
        empty_cluster.worker()
    service.throttled = range(0, 400, 100)
    output = f"{empty_cluster.prefix}/out"
    with mayflow.Client(progress=False):
        squares = mayflow.from_items(range(400)).map(service.square, concurrency, rate=60, retries=3)
        job = squares.write_text(output, wait=False)
        eventually(lambda: len(service.calls) > 70)
        busy = eventually(lambda: job._summary()["running"])[0]["tracker"]
        for number, process in enumerate(empty_cluster.processes):
            if "worker" in process.args and busy in (empty_cluster.folder / f"process-{number}/log").read_text():
                process.kill()
        job.wait()
    assert command("fs", "cat", output).split() == [str(n * n) for n in range(400)]
    assert sum(process.poll() is not None for process in empty_cluster.processes) == 1
    # A call that a busy machine delays may arrive with later ones, so the windows are long.
    times = [when for when, _ in service.calls]
    assert min(later - first for first, later in zip(times, times[180:], strict=False)) > 2.5
    assert len(service.calls) <= 404 + 2 * 50


def test_bad_options_are_refused():
    numbers = mayflow.from_items([1])
    for options in ({"concurrency": 0}, {"concurrency": 10**6}, {"rate": 0}, {"rate": "5"}, {"retries": -1}):
        with pytest.raises(ValueError, match=next(iter(options))):
            numbers.map(str, **options)


def test_calls_go_on_into_a_shuffle_and_a_join(client, service):
    pairs = mayflow.from_items(range(30)).map(service.square, 5, rate=500).map(lambda n: (n % 2, n))
    totals = pairs.reduce_by_key(add).join(pairs.map_values(lambda _: 1).reduce_by_key(add))
    assert json.dumps(totals.collect()) == "[[0, [4060, 15]], [1, [4495, 15]]]"
    assert service.counts() == Counter(range(30))


def test_a_result_is_taken_as_it_was_returned(client):
    shared = {}

    async def reuse(number):
        await asyncio.sleep(0.01)
        shared["n"] = number
        return shared

    assert mayflow.from_items(range(8), 1).map(reuse, 4).collect() == [{"n": n} for n in range(8)]


def test_an_item_that_can_be_read_only_once_is_refused(client):
    numbers = mayflow.from_items(range(9), 1)
    assert "read only once" in failure_of(numbers.map(lambda n: {"all": iter([n])}).map(len, retries=1).count)
    failure_of(numbers.map_partitions(lambda it: groupby(it, lambda n: n // 3)).map(lambda it: list(it[1]), 4).count)


def test_only_map_takes_an_async_function(client):
    async def never(_):
        return False

    with pytest.raises(TypeError, match="Only `map` awaits"):
        mayflow.from_items([1]).filter(never)
    assert "Only `map` awaits" in failure_of(mayflow.from_items([1]).filter(lambda n: never(n)).count)


@pytest.mark.filterwarnings("ignore:bad records were set aside")
def test_a_call_that_is_cancelled_has_failed(client):
    async def cancel_three(number):
        if number == 3:
            raise asyncio.CancelledError
        return number

    assert mayflow.from_items(range(6), 1, max_bad_records=1).map(cancel_three, 4).collect() == [0, 1, 2, 4, 5]
