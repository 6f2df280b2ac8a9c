"""The `schema` of `write_parquet` and `write_csv`."""

import typing
from collections.abc import Iterable, Mapping
from decimal import Decimal

from ._task.rows import SIMPLE

# Text such as "user:string,visits:int", or a type for each name, or for CSV only the names.
Schema = str | Mapping[str, object] | Iterable[str]


def columns_of(schema: Schema, needs_types: bool) -> dict[str, str]:
    """Each column's name, and its type as the engine spells it."""
    if isinstance(schema, str):
        pairs = [_column(text) for text in _split(schema)]
    elif isinstance(schema, Mapping):
        pairs = [(name, _type_name(kind)) for name, kind in schema.items()]
    elif needs_types:
        raise ValueError('a schema for Parquet needs types, as in {"user": str, "visits": int}')
    else:
        pairs = [(name, "string") for name in schema]
    if not pairs or len(dict(pairs)) < len(pairs):
        raise ValueError("a schema needs at least one column, and each needs a name of its own")
    return dict(pairs)


def _column(text: str) -> tuple[str, str]:
    name, _, kind = text.strip().partition(":")
    if " " in name and not kind:
        raise ValueError(f'{text.strip()!r} has no type. Write a schema as "user:string,visits:int", or as a dict')
    return name.strip(), kind or "string"


def _split(text: str) -> Iterable[str]:
    """At the commas that are inside no type."""
    depth = 0
    start = 0
    for place, letter in enumerate(text):
        depth += (letter in "<(" and ":" in text[start:place]) - (letter in ">)" and depth > 0)
        if letter == "," and depth == 0:
            yield text[start:place]
            start = place + 1
    yield text[start:]


def _type_name(kind: object) -> str:
    if isinstance(kind, str):
        return kind
    if isinstance(kind, Mapping):
        return f"struct<{','.join(f'{name}:{_type_name(field)}' for name, field in kind.items())}>"
    if typing.get_origin(kind) is list:
        return f"list<{_type_name(typing.get_args(kind)[0])}>"
    if kind is Decimal:
        return "decimal(38,18)"
    if isinstance(kind, type) and kind in SIMPLE:
        return SIMPLE[kind]
    known = "str, int, float, bool, bytes, date, datetime, Decimal, list[...], a dict of fields"
    raise ValueError(f'a column cannot have the type {kind!r}. Use {known}, or text such as "decimal(10,2)"')
