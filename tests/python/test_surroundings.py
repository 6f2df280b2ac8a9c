"""A task sees what its script has set up, and nothing that another task has left."""

import decimal
import functools
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import pytest
from conftest import command, failure_of, files_in, run_script, write

import mayflow

PRICES = """
    import dataclasses, functools, os, pathlib, sqlite3

    UNIT = os.environ.get("UNIT", "none")
    UNITS = {UNIT, "each", "dozen", "gross"}
    HERE = pathlib.Path(__file__).parent
    RATE = 1
    TABLE = {"fee": 0}
    DATABASE = None
    PASSWORD = None
    _connection = None

    class Tax:
        rate = 1

    @dataclasses.dataclass
    class Config:
        bonus: int = 0

    CONFIG = Config()

    def configure(rate):
        global RATE
        RATE = rate

    def rounded(amount):
        return amount

    @functools.cache
    def cost(n):
        return rounded(n * RATE * Tax.rate + TABLE["fee"] + CONFIG.bonus)

    def connection():
        global _connection
        if _connection is None:
            _connection = sqlite3.connect(":memory:")
        return _connection
"""


def with_prices(code, status=0):
    write("prices.py", PRICES)
    header = "import mayflow, os, prices, sqlite3\nfrom prices import cost\nones = mayflow.from_items([1])\n"
    return run_script(header + code, status=status)[status].strip()


@pytest.mark.parametrize(
    "change",
    [
        "prices.RATE = 100",
        "prices.configure(100)",
        "setattr(prices, 'RATE', 100)",
        "prices.TABLE['fee'] = 99",
        "prices.Tax.rate = 100",
        "prices.CONFIG.bonus = 99",
        "prices.rounded = lambda amount: 100",
    ],
)
def test_a_task_sees_what_the_script_has_assigned_to_a_module(change):
    lazily = "ones.map(lambda n: __import__('prices').cost(n))"
    code = f"{change}\nwith mayflow.Client(modules=['prices']): print(ones.map(cost).union({lazily}).collect())"
    assert with_prices(code) == "[100, 100]"


LIBRARY = """
    import contextvars, enum, functools, sqlite3, threading, types

    __version__ = "1"
    UNSET, FAST, SLOW = object(), object(), object()
    MODE = FAST
    TABLE, SEEN, OLD = {}, set(), 1
    OPTIONS = {"limit": UNSET, "size": 1}
    _hidden = {"a": 1}
    VIEW = types.MappingProxyType(_hidden)
    TENANT, LOCAL = contextvars.ContextVar("tenant", default=1), threading.local()
    DATABASE = sqlite3.connect(":memory:")
    DATABASE.execute("create table t (n)")

    class Plugin:
        class Limits:
            size = 1

    class Kind(enum.Enum):
        A = 1

    def load():
        TABLE["a"] = 1

    @functools.cache
    def settings():
        return types.SimpleNamespace(rate=1)

    @functools.singledispatch
    def describe(value):
        return "other"

    def remembering(function):
        lock, known = threading.Lock(), {}
        def call(n):
            with lock:
                return known.setdefault(n, function(n))
        return call

    doubled = remembering(lambda n: 2 * n)
"""


def test_a_task_gives_what_the_script_would_however_it_has_changed_a_module():
    write("lib.py", LIBRARY)
    script = """
        import functools, lib, mayflow
        from lib import TABLE, UNSET, load

        @functools.singledispatch
        def depth(value):
            return 0

        class Mine(lib.Plugin):
            pass

        depth.register(list, lambda values: 1 + depth(values[0]))
        lib.describe.register(int, lambda _: "int")
        lib.__version__, lib.MODE, lib.OPTIONS["size"], lib._hidden["a"] = "2", lib.SLOW, 2, 2
        lib.Plugin.Limits.size = lib.Kind.A.weight = lib.settings().rate = lib.LOCAL.name = 2
        lib.TENANT.set(2)
        lib.doubled(1)
        del lib.OLD

        def look(_):
            return [
                (load(), TABLE.get("a"), UNSET is lib.UNSET, lib.OPTIONS["limit"] is lib.UNSET, lib.MODE is lib.SLOW),
                (lib.__version__, lib.VIEW["a"], lib.Plugin.Limits.size, lib.Kind.A.weight, lib.settings().rate),
                (lib.LOCAL.name, lib.TENANT.get(), lib.describe(1), depth([[1]]), lib.doubled(2), hasattr(lib, "OLD")),
                [each.__name__ for each in lib.Plugin.__subclasses__()],
            ]

        found = mayflow.from_items([0]).map(look).collect()
        assert found == [look(0)], found
        lib.DATABASE.execute("insert into t values (1)")
        lib.OPTIONS["login"] = {"password": "hunter2"}
        for use in (lambda _: lib.DATABASE.execute("select * from t").fetchall(), lambda _: lib.OPTIONS["size"]):
            try:
                mayflow.from_items([0]).map(use).collect()
            except mayflow.Error as error:
                print(error)
    """
    said = run_script(script)[0]
    assert "changed `lib.DATABASE`" in said and "changed `lib.OPTIONS`, but it seems to hold a secret" in said


def test_a_module_still_sees_the_clients_variables_and_its_own_place(cluster):
    look = "lambda _: (prices.UNIT, 'kg' in prices.UNITS, prices.HERE.name, prices.RATE)"
    code = f"prices.RATE = 7\nwith mayflow.Client(env={{'UNIT': 'kg'}}): print(ones.map({look}).collect())"
    assert with_prices(code) == "[('kg', True, 'modules', 7)]"


def test_what_cannot_be_sent_is_refused_by_name_only_if_it_is_used():
    setup = "prices.DATABASE = sqlite3.connect(':memory:'); prices.PASSWORD = 'hunter' + str(2); prices.connection()\n"
    query = "lambda _: prices.connection().execute('select 5').fetchone()"
    assert with_prices(f"{setup}print(ones.map(cost).union(ones.map({query})).collect())") == "[1, (5,)]"
    for use, words in [("prices.DATABASE.execute('')", "does not pickle"), ("f'{prices.PASSWORD}'", "Client(secrets=")]:
        message = with_prices(f"{setup}ones.map(lambda _: {use}).collect()", status=1)
        assert "the script has changed `prices." in message and words in message
    assert not [name for name in files_in("store") if b"hunter2" in open(f"store/{name}", "rb").read()]


def test_a_module_that_has_been_edited_since_it_was_imported_is_refused():
    edit = "open('prices.py', 'a').write('def rounded(amount): return 5')\n"
    assert "importlib.reload(prices)" in with_prices(f"{edit}ones.map(cost).collect()", status=1)


def test_a_task_sees_what_the_script_has_assigned_to_a_library():
    code = "import csv\ncsv.excel.delimiter = ';'\nprint(ones.map(lambda _: csv.excel.delimiter).collect())"
    assert with_prices(code) == "[';']"


def test_a_variable_that_the_script_sets_too_late_is_refused():
    code = "ones.count(); os.environ['REGION'] = 'eu'; ones.map(lambda _: os.getenv('REGION')).collect()"
    assert 'Client(env={"REGION"' in with_prices(code, status=1)


def test_a_time_zone_that_the_script_sets_is_refused_only_if_a_function_may_use_it():
    setup = "import time\nos.environ['TZ'] = 'EAST-9'; time.tzset()\n"
    assert with_prices(f"{setup}print(ones.map(str).collect())") == "['1']"
    assert 'Client(env={"TZ"' in with_prices(f"{setup}ones.map(lambda at: time.localtime(at)[3]).collect()", status=1)


def test_a_script_that_has_broken_json_is_told_so():
    code = "import json\njson.JSONEncoder.item_separator = ';'\nones.count()"
    assert "the module `json`" in with_prices(code, status=1)


def test_each_task_has_the_scripts_decimal_context():
    def to_cents(text):
        cents = decimal.Decimal(text).quantize(decimal.Decimal("0.01"))
        decimal.getcontext().rounding = decimal.ROUND_DOWN
        return str(cents)

    with mayflow.Client(slots=1), decimal.localcontext() as context:
        context.rounding = decimal.ROUND_HALF_UP
        assert mayflow.from_items(["0.125"] * 2).map(to_cents).collect() == ["0.13"] * 2


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def test_a_cached_function_of_the_script_works(client):
    class Model:
        @functools.cached_property
        def weight(self):
            return fibonacci(90)

    assert mayflow.from_items([Model()]).map(lambda model: model.weight).collect() == [fibonacci(90)]


@pytest.mark.parametrize(
    "state, step",
    [
        ("seen = []", "seen.append(0) or len(seen)"),
        ("import itertools; numbers = itertools.count(1)", "next(numbers)"),
        ("import threading; own = threading.local()", "vars(own).setdefault(len(vars(own)), len(vars(own)) + 1)"),
        ("numbers = (n for n in range(1, 9))", "next(numbers)"),
        ("def grow(seen=[]): return seen.append(0) or len(seen)", "grow()"),
    ],
)
def test_a_task_does_not_see_what_the_last_left_in_a_module(state, step):
    write("stateful.py", f"{state}\ndef number(_): return {step}")
    job = "with mayflow.Client(slots=1): print(mayflow.from_items(range(6), 3).map(stateful.number).collect())"
    assert run_script(f"import mayflow, stateful\n{job}")[0] == "[1, 2, 1, 2, 1, 2]\n"


def test_a_process_that_has_kept_no_state_serves_the_next_task_too():
    code = "with mayflow.Client(slots=1): print(len({*mayflow.from_items(range(4)).map(lambda n: (cost(n), os.getpid())[1]).collect()}))"  # noqa: E501
    assert with_prices(f"prices.RATE = 2\n{code}") == "1"


def test_a_process_keeps_no_copy_of_the_globals_for_each_task():
    def peak_mib(_):
        peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
        return peak >> 10 if peak_mib and ballast else 0

    ballast = bytes(20 << 20)
    with mayflow.Client(slots=1):
        peaks = mayflow.from_items(range(15), 15).map(peak_mib).collect()
    assert max(peaks) < min(peaks) + 45


def test_a_broadcast_table_takes_little_more_memory_than_its_pickles():
    script = """
        import mayflow
        table = mayflow.from_items([0]).flat_map(lambda _: ((n, n) for n in range(500_000)))
        def peak_mib(_):
            return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) >> 10
        print(*mayflow.from_items([(7, 0)]).join(table, broadcast=True).map(peak_mib).collect())
    """
    assert int(run_script(script)[0]) < 60


@pytest.mark.parametrize("make", [random.Random, numpy.random.default_rng, numpy.random.RandomState])
def test_drawing_from_a_generator_that_several_tasks_have_is_an_error(client, make):
    generator = make(5)
    draw = generator.random
    assert "Make the generator inside the function" in failure_of(mayflow.from_items("ab").map(lambda _: draw()).count)
    assert mayflow.from_items("ab").map(lambda _: bool(generator)).collect() == [True] * 2
    assert mayflow.from_items("a").map(lambda _: draw()).collect() == [make(5).random()]


def test_a_generator_that_a_task_seeds_or_that_has_no_state_is_its_own(client):
    generator, of_system = random.Random(), random.SystemRandom()
    seeded = mayflow.from_items(range(4)).map(lambda n: generator.seed(n) or generator.random())
    assert seeded.collect() == [random.Random(n).random() for n in range(4)]
    for draw in (random.random, numpy.random.rand, of_system.random):
        assert len(set(mayflow.from_items(range(4)).map(lambda _, draw=draw: draw()).collect())) == 4


@pytest.mark.parametrize(
    "made, status", [("rng = random.Random()", 0), ("random.seed(1); rng = random", 0), ("rng = random.Random(1)", 1)]
)
def test_a_modules_generator_gives_different_numbers_or_an_error(made, status):
    write("ids.py", f"import random\n{made}\ndef new(_): return rng.random()")
    said = run_script(
        "import mayflow, ids; print(len({*mayflow.from_items('abcd').map(ids.new).collect()}))", status=status
    )
    assert ["4\n", "each task has a copy"][status] in said[status]


def test_each_thread_uses_its_own_client_or_else_the_main_threads():
    all_open = threading.Barrier(3, timeout=60)

    def unit():
        all_open.wait()
        found = mayflow.from_items([0]).map(lambda _: __import__("os").environ["UNIT"]).collect()
        all_open.wait()
        return found

    def with_own(name):
        with mayflow.Client(env={"UNIT": name}):
            return unit()

    with mayflow.Client(env={"UNIT": "main"}), ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(with_own, "kg"), pool.submit(with_own, "lb"), pool.submit(unit)]
        assert [call.result() for call in calls] == [["kg"], ["lb"], ["main"]]


def test_a_secret_in_the_name_of_a_counter_or_a_key_stays_out_of_the_store(folder):
    def leak(_):
        mayflow.counter(f"calls with {mayflow.secret('TOKEN')}").add()
        return mayflow.secret("TOKEN"), 1

    with mayflow.Client(secrets={"TOKEN": write(folder / "token", "hunter2")}):
        job = mayflow.from_items(range(50), 1).map(leak).group_by_key().map(len).write_text("out")
    assert job.counters["calls with [secret]"] == 50 and "hunter2" not in command("job", "history", job.id)
    assert not [name for name in files_in("store") if b"hunter2" in open(f"store/{name}", "rb").read()]
