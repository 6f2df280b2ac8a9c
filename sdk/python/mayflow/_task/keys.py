"""Keys as bytes that sort as the keys do, and that are equal exactly when the keys are.

Types sort in the order of their tags. No encoding is the start of another, so they can be joined, and inverted.
"""

import math
import numbers
import struct
from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta
from itertools import repeat
from typing import Any

from .._errors import Error
from .values import show

END, NONE, NUMBER, NAN, STR, BYTES, DATE, NAIVE_TIME, AWARE_TIME, TUPLE = (bytes([tag]) for tag in range(10))
NEGATIVE, POSITIVE = NUMBER + b"\x00", NUMBER + b"\x01"
LARGEST_EXACT = 2**53
# How a number compares with the float that is nearest to it.
BELOW, EXACT, ABOVE = b"\x00", b"\x01", b"\x02"
# A Decimal such as 1e999999999 is short, but its value is not.
MAX_EXPONENT = 5000
MICROSECOND = timedelta(microseconds=1)
INVERSE = bytes(range(255, -1, -1))
pack_float = struct.Struct(">d").pack
pack_number = struct.Struct(">2sdc").pack


def encode(key: object) -> bytes:
    return ENCODERS.get(type(key), _encode_other)(key)


def encode_all(keys: Sequence[Any]) -> list[bytes]:
    """The same as `encode` gives for each. The commonest kinds of list take only loops that are in C."""
    kinds = set(map(type, keys))
    if kinds == {str}:
        joined = "".join(keys)
        if "\0" not in joined and "\1" not in joined:
            text = "\4" + "\0\0\1\4".join(keys) + "\0\0"
            return text.encode("utf-8", "surrogatepass").split(b"\1")
    elif kinds == {int} and min(keys) >= 0 and max(keys) <= LARGEST_EXACT:
        return list(map(pack_number, repeat(POSITIVE), keys, repeat(EXACT)))
    elif kinds == {tuple} and len(set(map(len, keys))) == 1 and keys[0]:
        fields = [encode_all(field) for field in zip(*keys, strict=True)]
        return list(map(b"".join, zip(repeat(TUPLE), *fields, repeat(END))))
    return list(map(encode, keys))


def invert(code: bytes) -> bytes:
    """The code that sorts the other way."""
    return code.translate(INVERSE)


def _encode_str(key: str) -> bytes:
    return STR + key.encode("utf-8", "surrogatepass").replace(b"\0", b"\0\xff") + b"\0\0"


def _encode_bytes(key: bytes) -> bytes:
    return BYTES + key.replace(b"\0", b"\0\xff") + b"\0\0"


def _encode_tuple(key: tuple[object, ...]) -> bytes:
    return b"".join([TUPLE, *map(encode, key), END])


def _encode_float(key: float, side: bytes = EXACT) -> bytes:
    if key >= 0:
        # Adding zero turns -0.0 into 0.0.
        return pack_number(POSITIVE, key + 0.0, side)
    if key < 0:
        return NEGATIVE + invert(pack_float(key)) + side
    return NAN


def _encode_int(key: int) -> bytes:
    return _encode_float(key) if -LARGEST_EXACT <= key <= LARGEST_EXACT else _encode_ratio(key, 1)


def _encode_ratio(numerator: int, denominator: int) -> bytes:
    """The nearest float and then, unless that is exact, the continued fraction."""
    try:
        nearest = numerator / denominator
    except OverflowError:
        nearest = math.inf if numerator > 0 else -math.inf
        excess = -numerator
    else:
        top, bottom = nearest.as_integer_ratio()
        excess = numerator * bottom - top * denominator
    if excess == 0:
        return _encode_float(nearest)
    # The nearest float of a tiny number is zero, whatever its sign, and the side tells those apart.
    magnitude = _continued_fraction(abs(numerator), denominator)
    return _encode_float(nearest, ABOVE if excess > 0 else BELOW) + (magnitude if numerator > 0 else invert(magnitude))


def _continued_fraction(numerator: int, denominator: int) -> bytes:
    terms = []
    while denominator:
        whole, rest = divmod(numerator, denominator)
        digits = whole.to_bytes((whole.bit_length() + 7) // 8, "big")
        terms.append(len(digits).to_bytes(4, "big") + digits)
        numerator, denominator = denominator, rest
    # The term after the last is infinite. Each second term makes the number smaller as it grows.
    terms.append(b"\xff")
    return b"".join(invert(term) if place % 2 else term for place, term in enumerate(terms))


def _encode_date(key: date) -> bytes:
    return DATE + key.toordinal().to_bytes(4, "big")


def _encode_datetime(key: datetime) -> bytes:
    # Python calls the two times equal that a clock shows when it is put back.
    offset = (key.replace(fold=0) if key.fold else key).utcoffset()
    seconds = ((key.toordinal() * 24 + key.hour) * 60 + key.minute) * 60 + key.second
    micros = seconds * 1_000_000 + key.microsecond - (offset // MICROSECOND if offset else 0)
    # The Timestamp of pandas is a datetime that has these too.
    nanos: int = micros * 1000 + getattr(key, "nanosecond", 0)
    return (NAIVE_TIME if offset is None else AWARE_TIME) + nanos.to_bytes(9, "big")


def _encode_other(key: Any) -> bytes:
    """A subclass, a Decimal, or one of NumPy's numbers."""
    from decimal import Decimal

    for kind in (str, bytes, tuple, datetime, date):
        if isinstance(key, kind):
            return ENCODERS[kind](key)
    if isinstance(key, numbers.Rational):
        return _encode_ratio(int(key.numerator), int(key.denominator))
    if isinstance(key, Decimal) and key.is_finite():
        if key and abs(key.adjusted()) > MAX_EXPONENT:
            raise Error(f"the key {key} has an exponent beyond {MAX_EXPONENT}. Use its text as the key")
        return _encode_ratio(*key.as_integer_ratio())
    if isinstance(key, Decimal | numbers.Real):
        return _encode_float(float(key))
    raise Error(
        f"a key cannot be of the type {type(key).__name__}, as {show(key)} is. "
        "Use None, a number, str, bytes, a date, a datetime, or a tuple of those"
    )


ENCODERS: dict[type, Callable[[Any], bytes]] = {
    str: _encode_str,
    int: _encode_int,
    float: _encode_float,
    bool: _encode_int,
    tuple: _encode_tuple,
    bytes: _encode_bytes,
    type(None): lambda _: NONE,
    date: _encode_date,
    datetime: _encode_datetime,
}
