"""chaos_join.py OUTPUT: the Python job of the chaos run. It ends with status 0 only if its answer is exact."""

import random
import sys
import time

import mayflow

ORDERS = 2000
CUSTOMERS = 50


def orders(numbers):
    time.sleep(0.3)
    for number in numbers:
        mayflow.counter("orders").add()
        # Each comes out once only if every reduce read the same attempt of every map.
        yield random.SystemRandom().randrange(CUSTOMERS), number


print("ready", flush=True)
customers = mayflow.from_items([(customer, f"customer {customer}") for customer in range(CUSTOMERS)], 2)
joined = mayflow.from_items(range(ORDERS), 4).map_partitions(orders).join(customers, partitions=3)
numbers = joined.filter(lambda pair: pair[1][1] == f"customer {pair[0]}").map(lambda pair: pair[1][0])
job = numbers.sort_by(lambda number: number, partitions=2).write_text(sys.argv[1])
assert job.counters["orders"] == ORDERS, job.counters
assert mayflow.read_text(sys.argv[1]).map(int).collect() == list(range(ORDERS))
