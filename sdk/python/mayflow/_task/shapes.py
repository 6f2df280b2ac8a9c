"""The types of some items, for `Dataset.schema`. Each task finds those of its own, and the client joins them."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from . import context, pieces, rows
from .groups import Group
from .operators import Items

# A subclass stands before its parent.
NAMES = {bool: "bool", int: "int", float: "double", str: "string", bytes: "binary", datetime: "timestamp"}
NAMES |= {date: "date", time: "time", timedelta: "duration", Decimal: "decimal"}
# A dict with more keys than this, over all rows, is taken for a map.
MOST_FIELDS = 1000


class Shape:
    """All that the values in one place have been."""

    def __init__(self) -> None:
        self.kinds: dict[str, None] = {}
        self.fields: dict[str, Shape] | None = None
        self.members: Shape | None = None
        self.parts: dict[int, list[Shape]] = {}

    def add(self, value: Any) -> None:
        if name := NAMES.get(type(value)):
            self.kinds[name] = None
        elif isinstance(named := rows.as_named(value), dict):
            for key, field in named.items():
                self.field(str(key)).add(field)
            self.fields = self.fields or {}
        elif isinstance(value, list | Group):
            self.members = self.members or Shape()
            for member in value:
                self.members.add(member)
        elif isinstance(value, tuple):
            for shape, part in zip(self._parts(len(value)), value, strict=True):
                shape.add(part)
        elif value is not None:
            known = (name for kind, name in NAMES.items() if isinstance(value, kind))
            self.kinds[next(known, type(value).__name__)] = None

    def join(self, other: "Shape") -> None:
        self.kinds |= other.kinds
        if other.fields is not None:
            self.fields = self.fields or {}
            for name, shape in other.fields.items():
                self.field(name).join(shape)
        if other.members is not None:
            self.members = self.members or Shape()
            self.members.join(other.members)
        for length, parts in other.parts.items():
            for shape, part in zip(self._parts(length), parts, strict=True):
                shape.join(part)

    def field(self, name: str) -> "Shape":
        self.fields = self.fields or {}
        if name not in self.fields and len(self.fields) >= MOST_FIELDS:
            name = "..."
        if name not in self.fields:
            self.fields[name] = Shape()
        return self.fields[name]

    def _parts(self, length: int) -> list["Shape"]:
        if length not in self.parts:
            self.parts[length] = [Shape() for _ in range(length)]
        return self.parts[length]

    def has_only_fields(self) -> bool:
        return not (self.kinds or self.members or self.parts)

    def __str__(self) -> str:
        kinds = ["double"] if self.kinds.keys() == {"int", "double"} else list(self.kinds)
        if self.fields is not None:
            kinds.append(f"struct<{','.join(f'{name}:{shape}' for name, shape in self.fields.items())}>")
        if self.members is not None:
            kinds.append(f"list<{self.members}>")
        kinds += [f"tuple<{','.join(map(str, parts))}>" for parts in self.parts.values()]
        return " | ".join(sorted(kinds)) or "null"


def of_items(items: Items) -> Iterator[tuple[Shape, int]]:
    """Also gives how many there were."""
    shape = Shape()
    count = 0
    for item in items:
        shape.add(item)
        count += 1
    with context.between_records():
        yield shape, count


def of_batches(batches: Iterator[pieces.Piece]) -> Iterator[tuple[Shape, int]]:
    shape = Shape()
    count = 0
    for piece in batches:
        for name, kind in pieces.converted([piece], "columns"):
            shape.field(name).kinds |= {} if kind == "null" else {kind: None}
        count += piece[2]
    with context.between_records():
        yield shape, count
