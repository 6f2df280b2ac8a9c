"""Keys are compared by value."""

import dataclasses
import enum
import itertools
import json
import math
import random
from collections import namedtuple
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from operator import add
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pytest
from conftest import command

import mayflow
from mayflow._task.keys import encode, encode_all, invert


def numbers(rng):
    edges = [0, 1, 2**53, 2**64, 10**30, 10**400, Fraction(1, 3), Fraction(1, 10**400), Decimal("0.1"), 0.1, 5e-324]
    near = [edge + step for edge in edges for step in (-1, 0, 1)]
    fractions = [Fraction(2**60 * 7 + rng.randrange(50), 7 * rng.randrange(1, 3)) for _ in range(40)]
    decimals = [Decimal(f"0.1000000000000000000{rng.randrange(99)}") for _ in range(40)]
    positive = [*near, *fractions, *decimals, True, 1.0, 1e308, math.inf, Decimal("Infinity"), Decimal("1.00"), 0.0]
    return positive + [-number for number in positive]


def texts(rng):
    letters = "\0\1a\xff\ud800\uffff\U0001f600"
    return ["".join(rng.choices(letters, k=rng.randrange(4))) for _ in range(150)]


def byte_strings(rng):
    return [bytes(rng.choices([0, 1, 255], k=rng.randrange(5))) for _ in range(100)]


def tuples(rng):
    words = texts(rng)
    return [
        (rng.choice(words[:6]), rng.choice([1, 1.0, -2, 2**70]), rng.choice(words))[: rng.randrange(4)] for _ in words
    ]


def instants(rng):
    zones = [timezone(timedelta(hours=hours)) for hours in (-23, 0, 1)]
    days = [datetime(1, 1, 1), datetime(2026, 1, 5, 12), datetime(2026, 1, 5, 13), datetime(9999, 12, 31, 23, 59)]
    return [day.replace(tzinfo=zone, microsecond=rng.randrange(2)) for day in days * 3 for zone in zones]


def days(_):
    return [date.min, date(1969, 12, 31), date(1970, 1, 1), date.max]


def durations(_):
    return [timedelta.min, -timedelta.resolution, timedelta(), timedelta(hours=24), timedelta(1), timedelta.max]


def unique_ids(rng):
    return [UUID(int=rng.getrandbits(bits)) for bits in (1, 1, 1, 64, 128, 128)]


class Level(enum.Enum):
    LOW = 1
    HIGH = ["no key"]


@dataclasses.dataclass(frozen=True, order=True)
class Place:
    city: object
    floor: object = 0
    note: str = dataclasses.field(default="", compare=False)


def places(_):
    return [Place(city, floor, note) for city in ("", "a", "ab") for floor in (1, 1.0, -2) for note in "xy"]


@pytest.mark.parametrize("make", [numbers, texts, byte_strings, tuples, instants, days, durations, unique_ids, places])
def test_codes_compare_as_their_keys_do(make):
    coded = [(key, encode(key)) for key in make(random.Random(1))]
    for (first, first_code), (second, second_code) in itertools.product(coded, repeat=2):
        assert (first == second) == (first_code == second_code), (first, second)
        assert (first < second) == (first_code < second_code) == (invert(first_code) > invert(second_code))
        assert first_code == second_code or not first_code.startswith(second_code)


@pytest.mark.parametrize("make", [numbers, texts, tuples, lambda _: [0, 7, 2**53, 2**53 + 1, -1, True]])
def test_a_list_of_keys_has_the_codes_that_each_has_alone(make):
    rng = random.Random(3)
    keys = make(rng)
    for chosen in (rng.choices(keys, k=rng.randrange(4)) for _ in range(2000)):
        assert encode_all(chosen) == [encode(key) for key in chosen]


def test_types_have_an_order_and_never_meet():
    noon = datetime(2026, 1, 5)
    keys = [None, -math.inf, 7, math.nan, "", b"", noon.date(), noon, noon.replace(tzinfo=timezone.utc), ()]
    codes = [encode(key) for key in keys]
    assert codes == sorted(set(codes))


def test_a_subclass_is_its_parent():
    assert encode(namedtuple("Point", "x y")(1, "a")) == encode((1.0, "a"))


def test_the_bytes_of_a_key_never_change():
    # Kept map outputs hold them.
    assert encode((None, 1, "a")).hex() == "090102013ff0000000000000010461000000"


@pytest.mark.parametrize("key", [[1], {"a": 1}, {1}, 1j, (1, object()), dataclasses.make_dataclass("Open", [])()])
def test_another_type_is_refused_by_name(key):
    name = type(key[1] if isinstance(key, tuple) else key).__name__
    with pytest.raises(mayflow.Error, match=f"cannot be of the type {name}"):
        encode(key)


def test_a_key_that_has_its_own_comparison_is_refused():
    @dataclasses.dataclass(frozen=True)
    class Version:
        text: str

        def __lt__(self, other):
            return int(self.text) < int(other.text)

    class Caseless(str):
        def __eq__(self, other):
            return self.lower() == other.lower()

    for key in (Version("9"), Caseless("a")):
        with pytest.raises(mayflow.Error, match="of its own"):
            encode(key)


def test_numpys_scalars_are_pythons():
    for theirs, ours in [
        (numpy.True_, 1),
        (numpy.uint64(2**63 + 1), 2**63 + 1),
        (numpy.float32(0.5), 0.5),
        (numpy.str_("a"), "a"),
        (numpy.datetime64("2026-01-05"), date(2026, 1, 5)),
        (numpy.datetime64("2026-01-05T10:30", "ns"), datetime(2026, 1, 5, 10, 30)),
        (numpy.timedelta64(90, "m"), timedelta(hours=1.5)),
        (numpy.datetime64("NaT", "s"), math.nan),
    ]:
        assert encode(theirs) == encode(ours), theirs


def test_rarer_keys_make_the_groups_that_a_dict_has(client):
    flags = enum.Flag("Flags", "A B")
    keys = [UUID(int=1), *Level, flags.A, flags.A | flags.B, Place("a"), ("a", 0), frozenset("ab"), frozenset([1, "a"])]
    pairs = mayflow.from_items([(key, 1) for key in [*keys, timedelta(1), 1]] * 3, 2)
    expected = dict.fromkeys([*keys, timedelta(1), 1], 3)
    assert (
        dict(pairs.reduce_by_key(add, 3).collect()) == dict(pairs.group_by_key().map_values(sum).collect()) == expected
    )
    assert pairs.join(pairs.distinct(), broadcast=True).count() == 3 * len(expected)


@pytest.mark.parametrize("wrap", [lambda time: time, lambda time: (1, time), Place])
def test_the_two_times_that_a_clock_shows_twice_are_two_instants(client, wrap):
    first = datetime(2026, 11, 1, 1, 30, tzinfo=ZoneInfo("America/New_York"))
    times = [first, first.replace(fold=1)]
    local = mayflow.from_items([(wrap(time), [time]) for time in times * 2], 1).reduce_by_key(add).persist()
    in_utc = mayflow.from_items([(wrap(time.astimezone(timezone.utc)), time.timestamp()) for time in times])
    for broadcast in (False, True):
        found = [sides for _, sides in in_utc.join(local, broadcast=broadcast).collect()]
        assert [(seconds, [time.timestamp() for time in same]) for seconds, same in found] == [
            (time.timestamp(), [time.timestamp()] * 2) for time in times
        ]


def test_a_key_may_be_of_the_scripts_own_class(client):
    class Name(str):
        pass

    [(key, values)] = mayflow.from_items([(Name("a"), 1), (Name("a"), 2)], 1).group_by_key().collect()
    assert (type(key), key, values) == (Name, "a", [1, 2])


def test_a_hot_key_is_shown_as_python_prints_it_before_its_reduce_has_ended():
    moment = datetime(2026, 1, 5, 10, 0, 7)
    keys = [
        42,
        "42",
        None,
        ("us", 7),
        (1.5,),
        date(2026, 1, 5),
        -(2**70) - 1,
        2**63 + 1,
        2**60,
        "it's `a`\n\0",
        b"\xff'",
    ]
    keys += [moment, moment.replace(second=0, tzinfo=timezone.utc), timedelta(-1, 5), UUID(int=7), frozenset([()])]
    with mayflow.Client(settings={"mapreduce.reduce.maxattempts": 1}):
        for some in (keys[start : start + 3] for start in range(0, len(keys), 3)):
            pairs = mayflow.from_items([(key, 0) for key in some for _ in range(20)], len(some))
            with pytest.raises(mayflow.JobFailed) as caught:
                pairs.group_by_key().map(lambda _: 1 / 0).count()
            report = json.loads(command("job", "history", caught.value.job_id, "--json"))
            assert {hot["key"] for hot in report["skew"]["hot_keys"]} == set(map(repr, some))
