"""Tries Mayflow on a real AWS account, in stacks of its own that it takes down again.

It runs a word count, a join of batches, a sort, and a job whose workers are cut off, and checks each answer.
It needs the `mayflow` package as a release's wheel has it, and the `aws` command.
"""

import argparse
import hashlib
import json
import operator
import os
import secrets
import subprocess
import sys
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import mayflow

# The model of docs/performance.md.
SLOT_BYTES_PER_SECOND = 75e6
SLOT_USD_PER_SECOND = 1769 / 1024 * 0.0000166667
# Python makes and checks the sort's records, which costs more than sorting them.
USD_PER_GB = 0.01
# NATS and the JobTracker for an hour, and the small jobs.
FIXED_USD = 0.15
RECORD_BYTES = 100
RECORDS_PER_TASK = 1_000_000
WORDS, LINES = 1000, 500_000
ORDERS, CUSTOMERS, ITEMS_PER_ORDER = 50_000, 100, 4
SLOW_TASKS, SLOW_SECONDS = 8, 10
PATIENCE_SECONDS = 3600


class Failure(Exception):
    pass


def run(*command: str) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        raise Failure(f"`{' '.join(command[:4])}` failed. Its own message is above")
    return done.stdout


def ask(*command: str) -> Any:
    return json.loads(run(*command))


def require(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise Failure(f"{what} is WRONG: {str(found)[:300]} in place of {str(expected)[:300]}")


def line_of_words(number: int) -> str:
    return f"w{number % WORDS} w{number * number % WORDS} the"


def items_of(order: int) -> list[dict[str, int]]:
    return [{"order": order, "cents": (order * 7 + item) % 1000} for item in range(ITEMS_PER_ORDER)]


def join(orders: Any, items: Any) -> Any:
    return orders.join(items, "order").group_by("customer").aggregate([("cents", "sum")])


def records(numbers: range) -> Iterator[str]:
    for number in numbers:
        yield hashlib.md5(b"%d" % number).hexdigest().ljust(RECORD_BYTES - 1, "x")


def tally(lines: Iterator[str]) -> Iterator[tuple[str, str, bool, int]]:
    """A part's first and last line, whether it is in order, and a checksum that ignores the order."""
    first = last = next(lines, "")
    is_sorted, checksum = True, zlib.crc32(first.encode())
    for line in lines:
        is_sorted &= last <= line
        checksum += zlib.crc32(line.encode())
        last = line
    if first:
        yield first, last, is_sorted, checksum


def slowly(number: int) -> int:
    time.sleep(SLOW_SECONDS)
    return number * number


class Trial:
    def __init__(self, stack: str, data: str, budget: float) -> None:
        self.stack = stack
        self.data = data
        self.budget = budget
        self.rows: list[tuple[str, float, dict[str, Any]]] = []

    def spent(self) -> float:
        return float(sum(job["receipt"]["usd"] for job in ask("mayflow", "job", "list", "--json")))

    def allowance(self) -> dict[str, str]:
        """The JobTracker kills a job that passes this."""
        if (left := self.budget - self.spent()) <= 0:
            raise Failure("the budget is spent")
        return {"mayflow.budget.usd": f"{left:.6f}"}

    def act(self, action: Callable[[], Any], requirements: list[str] | None = None) -> Any:
        """Runs one job."""
        with mayflow.Client(settings=self.allowance(), requirements=requirements):
            return action()

    def time(self, name: str, submit: Callable[[], str]) -> None:
        started = time.monotonic()
        job = submit()
        seconds = time.monotonic() - started
        self.rows.append((name, seconds, ask("mayflow", "job", "status", "--json", job)["receipt"]))

    def word_count(self) -> None:
        source, output = f"{self.data}/words", f"{self.data}/counts"
        self.act(lambda: mayflow.from_items([range(LINES)]).flat_map(iter).map(line_of_words).write_text(source))
        pairs = mayflow.read_text(source).flat_map(str.split).map(lambda word: (word, 1))
        self.time("Word count", lambda: self.act(lambda: pairs.reduce_by_key(operator.add).write_json(output).id))
        expected = Counter(word for number in range(LINES) for word in line_of_words(number).split())
        require("the word count", dict(map(json.loads, run("mayflow", "fs", "cat", output).splitlines())), expected)

    def batch_join(self) -> None:
        numbers = mayflow.from_items(range(ORDERS), partitions=4)
        customers = numbers.map(lambda order: {"order": order, "customer": order % CUSTOMERS})
        self.act(lambda: customers.write_parquet(f"{self.data}/orders"))
        self.act(lambda: numbers.flat_map(items_of).write_parquet(f"{self.data}/items"))
        sides = [mayflow.read_parquet(f"{self.data}/{name}").repartition(by="order") for name in ("orders", "items")]
        sums = mayflow.zip_partitions(join, *sides)
        # Before Python 3.12, Lambda has a C library that is too old for later ones.
        pyarrow = "pyarrow" if sys.version_info >= (3, 12) else "pyarrow==20.0.0"
        self.time("Join of batches", lambda: self.act(lambda: sums.write_json(f"{self.data}/sums").id, [pyarrow]))
        found: Counter[int] = Counter()
        for row in map(json.loads, run("mayflow", "fs", "cat", f"{self.data}/sums").splitlines()):
            found[row["customer"]] += row["cents_sum"]
        expected: Counter[int] = Counter()
        for order in range(ORDERS):
            expected[order % CUSTOMERS] += sum(item["cents"] for item in items_of(order))
        require("the join", found, expected)

    def sort(self, gigabytes: float) -> None:
        source, output = f"{self.data}/records", f"{self.data}/sorted"
        everything = range(round(gigabytes * 1e9 / RECORD_BYTES))
        shares = [everything[first : first + RECORDS_PER_TASK] for first in everything[::RECORDS_PER_TASK]]
        self.act(lambda: mayflow.from_items(shares, partitions=len(shares)).flat_map(records).write_text(source))

        command = ["mayflow", "run", "sort", "--json", source, output]
        plan = ask(*command, "--dry-run")
        limit = [f"-D{name}={value}" for name, value in self.allowance().items()]
        self.time(f"Sort of {gigabytes:g} GB", lambda: str(ask(*command, *limit)["id"]))
        slot_seconds = plan["bytes"] * (6 if plan["merges"] else 4) / SLOT_BYTES_PER_SECOND
        usd = plan["estimate"]["usd"] + slot_seconds * SLOT_USD_PER_SECOND
        model = plan["estimate"] | {"gb_seconds": slot_seconds * 1769 / 1024, "usd": usd}
        self.rows.append(("  the model's, with a slot for each map", slot_seconds / plan["maps"], model))

        before, after = (self.act(mayflow.read_text(it).map_partitions(tally).collect) for it in (source, output))
        require("the sort's checksum", sum(part[3] for part in after), sum(part[3] for part in before))
        is_sorted = all(part[2] for part in after) and all(one[1] <= other[0] for one, other in pairwise(after))
        require("the sort's order", is_sorted, True)

    def cut_off(self) -> None:
        output = f"{self.data}/squares"
        squares = mayflow.from_items(range(SLOW_TASKS), partitions=SLOW_TASKS).map(slowly)

        def run_without_nats() -> str:
            job = squares.write_text(output, wait=False)
            deadline = time.monotonic() + PATIENCE_SECONDS
            while job.status().state == "PREP" and time.monotonic() < deadline:
                time.sleep(0.5)
            require("the state in which the job lost NATS", job.status().state, "RUNNING")
            self.stop_nats()
            return job.wait(PATIENCE_SECONDS).id

        self.time("Workers cut off", lambda: self.act(run_without_nats))
        found = sorted(map(int, run("mayflow", "fs", "cat", output).split()))
        require("the job that was cut off", found, [number * number for number in range(SLOW_TASKS)])

    def stop_nats(self) -> None:
        """The JobTracker's next wake starts it again."""
        query = ["--query", "Stacks[0].Outputs[?OutputKey=='NatsServiceArn'].OutputValue", "--output", "text"]
        service = run(
            "aws", "cloudformation", "describe-stacks", "--stack-name", f"{self.stack}-network", *query
        ).strip()
        cluster = service.split("/")[1]
        run("aws", "ecs", "update-service", "--cluster", cluster, "--service", service, "--desired-count", "0")

    def report(self) -> None:
        print(f"\n{'Job':42}{'Seconds':>9}{'GB-seconds':>12}{'GETs':>9}{'PUTs':>9}{'Dollars':>10}")
        for name, seconds, receipt in self.rows:
            requests = Counter(receipt["requests"])
            counts = f"{requests['GET']:9}{requests['PUT'] + requests['POST']:9}"
            print(f"{name:42}{seconds:9.1f}{receipt['gb_seconds']:12.1f}{counts}{receipt['usd']:10.4f}")
        print(f"Every answer is right. With making and checking the data, the receipts come to ${self.spent():.4f}.")


def take_down(stack: str, account: str) -> None:
    run(sys.executable, "-m", "mayflow.deploy", "--delete", "--force", stack)
    bucket = f"{stack}-{account}"
    look = ["aws", "s3api", "head-bucket", "--bucket", bucket, "--expected-bucket-owner", account]
    if subprocess.run(look, capture_output=True).returncode == 0:
        print(f"Deleting the bucket {bucket}, which holds only the trial's data", flush=True)
        run("aws", "s3", "rb", "--force", f"s3://{bucket}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("account", help="the ID of the account that `aws` is signed in to, as a safeguard")
    parser.add_argument("parameters", nargs="*", metavar="PARAMETER=VALUE", help="for the deploy, as MaxWorkers=500")
    parser.add_argument("--sort-gb", type=float, default=10, help="the size of the sort (default: 10)")
    parser.add_argument("--budget", type=float, default=1, help="the most dollars to spend (default: 1)")
    parser.add_argument("--yes", action="store_true", help="do not ask before spending")
    options = parser.parse_intermixed_args()
    if not 0.001 <= options.sort_gb <= 100_000:
        parser.error("--sort-gb must be from 0.001 to 100000")
    if any(parameter.startswith("Nats") or parameter.startswith("-") for parameter in options.parameters):
        parser.error("the trial stops its NATS server, so it must have one of its own")
    if (account := ask("aws", "sts", "get-caller-identity", "--output", "json")["Account"]) != options.account:
        raise Failure(f"`aws` is signed in to the account {account}, and not to {options.account}")

    stack = f"mayflow-trial-{secrets.token_hex(4)}"
    likely = FIXED_USD + options.sort_gb * USD_PER_GB
    print(f"This makes the stacks {stack}*, and is likely to cost ${likely:.2f}. The budget is ${options.budget:.2f}.")
    if not likely <= options.budget:
        raise Failure("that is over the budget. Raise --budget, or lower --sort-gb")
    if not options.yes and input("Go on? [y/N] ").strip().lower() != "y":
        return

    for name in [name for name in os.environ if name.startswith(("MAYFLOW_NATS", "MAYFLOW_STORE"))]:
        del os.environ[name]
    # The `mayflow` of this environment, even if that is not activated.
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    try:
        printed = run(sys.executable, "-m", "mayflow.deploy", stack, *options.parameters)
        outputs = dict(line.split("=", 1) for line in printed.splitlines())
        os.environ["MAYFLOW_STORE"] = outputs["Store"]
        trial = Trial(stack, outputs["Data"], options.budget - FIXED_USD)
        trial.word_count()
        trial.batch_join()
        trial.sort(options.sort_gb)
        trial.cut_off()
        trial.report()
    finally:
        take_down(stack, account)


if __name__ == "__main__":
    try:
        main()
    except (Failure, mayflow.Error, OSError, EOFError) as error:
        sys.exit(f"error: {error}")
