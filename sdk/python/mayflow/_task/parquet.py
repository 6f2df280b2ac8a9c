"""Rows for Parquet. They reach the engine as JSON, which cannot tell bytes from text, or a named tuple from a list."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from .._errors import Error
from . import rows, values

# The names that lead from a row to a field. A list adds none.
Place = tuple[str, ...]


def encoder(columns: dict[str, str]) -> Callable[[Any], bytes]:
    places = [each for name, kind in columns.items() for each in _places((name,), kind)]
    binary = {place for place, kind in places if kind == "binary"}
    structs = {place for place, kind in places if kind == "struct"}
    encode = rows.encoder(allow_nan=True, plain=_plain)

    def fitted(value: Any, place: Place) -> Any:
        if place in structs:
            value = rows.as_named(value)
        if isinstance(value, dict):
            return {name: fitted(field, (*place, name)) for name, field in value.items()}
        if isinstance(value, Iterator):
            value = rows.plain(value)
        if isinstance(value, list | tuple):
            return [fitted(element, place) for element in value]
        if place in binary and isinstance(value, str):
            raise Error(f"the column {'.'.join(place)!r} is of bytes, but {values.show(value)} is text. Encode it")
        return rows.plain(value) if place in binary and isinstance(value, bytes) else value

    return (lambda row: encode(fitted(row, ()))) if binary or structs else encode


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        raise TypeError("it has bytes in a column of another type")
    return rows.plain(value)


def _places(column: Place, kind: str) -> Iterator[tuple[Place, str]]:
    """Each type that a column's type is made of, such as `list` and `int` for `list<int>`."""
    parents: list[Place] = []
    place = column
    for word, mark in re.findall(r"([^<>,:]*)([<>,:]|$)", kind):
        if mark == ":":
            place = (*parents[-1], word.strip())
            continue
        yield place, word.strip().lower()
        if mark == "<":
            parents.append(place)
        elif mark == ">":
            parents.pop()
