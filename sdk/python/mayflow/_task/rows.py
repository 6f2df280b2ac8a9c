"""Items as rows: their JSON, which is how the engine takes them, and the types of their columns."""

import base64
import dataclasses
import json
import uuid
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from .._errors import Error
from . import context, values
from .groups import Group
from .operators import Items

Row = Mapping[str, Any]
# None until a value shows it. Else a simple type's name, a Decimal's scale, a list of one type, or a struct's fields.
Kind = None | str | int | list["Kind"] | dict[str, "Kind"]

# A subclass stands before its parent.
SIMPLE: dict[type, str] = {
    bool: "bool",
    int: "int",
    float: "double",
    str: "string",
    bytes: "binary",
    datetime: "timestamp",
    date: "date",
}
DECIMAL_DIGITS = 38
# More are a sign that a dict is a map, whose keys are data.
MAX_FIELDS = 5000
MAX_SHAPES = 1000


def as_named(item: Any) -> Any:
    """A named tuple or a dataclass as a dict."""
    if type(item) is dict:
        return item
    if isinstance(item, tuple) and hasattr(item, "_asdict"):
        return item._asdict()
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    return dict(item) if isinstance(item, Mapping) else item


def as_row(item: Any, names: list[str] | None = None) -> Row:
    row = as_named(item)
    if isinstance(row, dict):
        return row
    if names is None or not isinstance(row, tuple | list):
        advice = "Make it a dict, or name the fields of a tuple with `schema`"
        raise Error(f"{values.show(item)} is not a row. {advice}")
    if len(row) != len(names):
        raise Error(f"the row {values.show(item)} does not fit the schema, whose columns are {names}")
    return dict(zip(names, row, strict=True))


def folder_value(row: dict[str, Any], column: str) -> str:
    """Takes it out of the row."""
    if column not in row:
        raise Error(f"`partition_by` names {column!r}, but a row has only {list(row)}")
    value = row.pop(column)
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def plain(value: Any) -> Any:
    """What stands in JSON for a value that it has no type for."""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal | uuid.UUID):
        return str(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Group):
        return value.unread()
    if isinstance(value, Iterator):
        return list(value)
    # NumPy's numbers and arrays.
    if hasattr(value, "tolist"):
        return value.tolist()
    named = as_named(value)
    if named is value:
        raise TypeError(f"no format has the type {type(value).__name__}")
    return named


def encoder(allow_nan: bool, plain: Callable[[Any], Any] = plain) -> Callable[[Any], bytes]:
    options: dict[str, Any] = {"separators": (",", ":"), "default": plain, "allow_nan": allow_nan}
    readable = json.JSONEncoder(ensure_ascii=False, **options).encode
    escaped = json.JSONEncoder(**options).encode

    def encode(item: Any) -> bytes:
        try:
            text = readable(item)
        except (TypeError, ValueError) as error:
            raise Error(f"{values.show(item)} cannot be written: {error}. Convert that value first") from None
        try:
            return text.encode()
        except UnicodeEncodeError:
            return escaped(item).encode()

    return encode


def inferred(rows: Items, has_types: bool) -> Items:
    """The fields of all the rows, as one pair for `reduce_by_key`."""
    fields: Kind = {}
    # Rows of simple values that have been seen, by their names and types.
    shapes: set[tuple[object, ...]] = set()
    simple = {*SIMPLE, type(None)}
    for row in rows:
        shape = (*row, *map(type, row.values()))
        if shape in shapes:
            continue
        fields = merge(fields, _kind_of(row if has_types else dict.fromkeys(row)))
        if len(shapes) < MAX_SHAPES and (not has_types or simple.issuperset(shape[len(row) :])):
            shapes.add(shape)
    with context.between_records():
        yield None, fields


def _kind_of(value: Any) -> Kind:
    if value is None:
        return None
    for kind, name in SIMPLE.items():
        if isinstance(value, kind):
            return name
    if isinstance(value, Decimal):
        exponent = value.as_tuple().exponent
        return max(0, -exponent) if isinstance(exponent, int) else 0
    value = as_named(value)
    if isinstance(value, dict):
        if not all(isinstance(name, str) for name in value):
            raise Error(f"the keys of {values.show(value)} cannot name columns. Make them str")
        return {name: _kind_of(field) for name, field in value.items()}
    if isinstance(value, list | tuple):
        item: Kind = None
        for element in value:
            item = merge(item, _kind_of(element))
        return [item]
    try:
        return _kind_of(plain(value))
    except TypeError as error:
        raise Error(f"{values.show(value)} cannot be written: {error}. Convert it first") from None


def merge(first: Kind, second: Kind, column: str = "") -> Kind:
    """The type that holds the values of both."""
    if first is None or second is None or first == second:
        return second if first is None else first
    if isinstance(first, dict) and isinstance(second, dict):
        names = first | second
        if len(names) > MAX_FIELDS:
            raise Error(f"the rows have more than {MAX_FIELDS} different fields. Give a `schema`")
        return {name: merge(first.get(name), second.get(name), f"{column}.{name}".lstrip(".")) for name in names}
    if isinstance(first, list) and isinstance(second, list):
        return [merge(first[0], second[0], column)]
    if first in ("int", "double") and second in ("int", "double"):
        return "double"
    scales = [0 if kind == "int" else kind for kind in (first, second)]
    if isinstance(scales[0], int) and isinstance(scales[1], int):
        return max(scales[0], scales[1])
    place = f"the column {column!r}" if column else "a list"
    raise Error(
        f"a row does not fit the others: {place} holds both {type_name(first)} and {type_name(second)}. "
        "Convert one of them, or give a `schema`"
    )


def type_name(kind: Kind) -> str:
    """As the engine spells it. What was only ever null or empty is a string."""
    if isinstance(kind, int):
        return f"decimal({DECIMAL_DIGITS},{min(kind, DECIMAL_DIGITS)})"
    if isinstance(kind, list):
        return f"list<{type_name(kind[0])}>"
    if isinstance(kind, dict) and kind:
        return f"struct<{write_columns({name: type_name(field) for name, field in kind.items()}, ':,>')}>"
    return kind if isinstance(kind, str) else "string"


def write_columns(columns: dict[str, str], marks: str = ":,") -> str:
    if not columns:
        raise Error("the rows have no column to write, beside those of `partition_by`. Add one")
    for name in columns:
        if not name or name != name.strip() or any(mark in name for mark in marks):
            raise Error(f"{name!r} cannot name a column. Leave out {marks!r}, and spaces at its ends")
    return ",".join(f"{name}:{kind}" for name, kind in columns.items())
