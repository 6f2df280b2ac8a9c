"""Taking an item as it is now, since whatever made it may change it, and another item may be the same object."""

import copy
import dataclasses
import pickle
import sys
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from types import MemberDescriptorType, SimpleNamespace
from typing import Any
from uuid import UUID

from .._errors import Error
from . import context, values

UNCHANGING = values.ATOMS | {complex, date, datetime, time, timedelta, Decimal, UUID, frozenset, range}
# Those whose `copy` needs no more.
FLAT = (set, bytearray, array)
ARRAYS = {("numpy", "ndarray"), ("pandas", "DataFrame"), ("pandas", "Series")}

# The copies that have been made, by the IDs of their originals.
Made = dict[int, Any]
# What stands in a copy for an object that is not plain data.
Other = Callable[[Any, Made], Any]


def data_copy(item: Any) -> Any:
    """Copies containers, dataclasses and arrays. Any other object may be large, or be known by its identity."""
    return _copy(item, None, lambda other, _: other)


def lasting_copy(item: Any) -> Any:
    """Also copies the objects of the user's own classes, for what keeps items while more are made."""
    return _copy(item, None, _copy_if_own)


def copy_for_call(item: Any) -> Any:
    """The same, for a call that is made later, and perhaps again."""
    return _copy(item, None, _copy_unless_stream)


def whole_copy(item: Any) -> Any:
    """Copies all of an item that is on its way to being pickled."""
    return _copy(item, None, lambda other, _: pickle.loads(values.dumps(other)))


def clients_copy(item: Any) -> Any:
    """The same outside a task, where a script's classes are not known by name."""
    return _copy(item, None, copy.deepcopy)


def _copy(value: Any, made: Made | None, other: Other) -> Any:
    kind = type(value)
    if kind in UNCHANGING or (kind is tuple and UNCHANGING.issuperset(map(type, value))):
        return value
    if made is None:
        if kind is dict and UNCHANGING.issuperset(map(type, value.values())):
            return value.copy()
        made = {}
    if kind is tuple:
        return tuple([_copy(field, made, other) for field in value])
    if id(value) not in made:
        made[id(value)] = _copy_anew(value, made, other)
    return made[id(value)]


def _copy_anew(value: Any, made: Made, other: Other) -> Any:
    kind = type(value)
    if isinstance(value, dict | list | deque) and kind.__module__ in ("builtins", "collections"):
        twin = made[id(value)] = value.copy()
        for place, field in value.items() if isinstance(value, dict) else enumerate(value):
            if type(field) not in UNCHANGING:
                twin[place] = _copy(field, made, other)
        return twin
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make([_copy(field, made, other) for field in value])
    if kind in FLAT:
        return copy.copy(value)
    if (kind.__module__.partition(".")[0], kind.__name__) in ARRAYS:
        return copy.deepcopy(value)
    if kind is SimpleNamespace or (dataclasses.is_dataclass(kind) and kind.__eq__ is not object.__eq__):
        return _copy_fields(value, made, other)
    return value if isinstance(value, Enum) else other(value, made)


def _copy_if_own(value: Any, made: Made) -> Any:
    file = getattr(sys.modules.get(type(value).__module__), "__file__", None) or ""
    if type(value) not in values.shipped_classes and not file.startswith(context.current().modules):
        return value
    try:
        return _copy_fields(value, made, _copy_if_own)
    except (TypeError, RecursionError):
        # It wraps something such as an open file, so it is no data.
        return value


def _copy_unless_stream(value: Any, made: Made) -> Any:
    if isinstance(value, Iterator):
        raise Error(
            f"an item for a call holds a {type(value).__name__}, which can be read only once, and only before the next "
            "item is. Make that a list, or bytes, first"
        )
    return _copy_if_own(value, made)


def _copy_fields(value: Any, made: Made, other: Other) -> Any:
    twin = made[id(value)] = copy.copy(value)
    if twin is value:
        return value
    slots = (slot for kind in type(value).__mro__[:-1] for slot in vars(kind).values())
    names = [slot.__name__ for slot in slots if isinstance(slot, MemberDescriptorType) and slot.__name__[:2] != "__"]
    for name in [*getattr(value, "__dict__", ()), *names]:
        if type(field := getattr(value, name, None)) not in UNCHANGING:
            object.__setattr__(twin, name, _copy(field, made, other))
    return twin
