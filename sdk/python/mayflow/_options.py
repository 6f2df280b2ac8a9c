"""Checking the arguments that several functions take."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ._task.operators import ONLY_MAP_AWAITS, Built, Calls

PathLike = str | os.PathLike[str]
Catalog = Mapping[str, object] | None

# Each is a thread, of which Lambda allows about so many.
MAX_CONCURRENCY = 1000


def as_strings(given: Iterable[PathLike] | PathLike | None) -> list[str]:
    """One, or several."""
    if given is None:
        return []
    return [os.fspath(given)] if isinstance(given, str | os.PathLike) else [os.fspath(each) for each in given]


def as_location(path: PathLike) -> str:
    """A relative path is settled now, since the working folder may change before an action."""
    text = os.fspath(path)
    if not text:
        raise ValueError("a path cannot be empty")
    return text if "://" in text or text.startswith("file:") else os.path.abspath(os.path.expanduser(text))


def as_table(table: PathLike) -> str:
    """A name in a catalog becomes a URL. A path stays one."""
    text = os.fspath(table)
    return text if "/" in text or text.endswith((".json", ".json.gz")) else f"iceberg://{text}"


def catalog_settings(catalog: Catalog) -> dict[str, str]:
    if catalog is not None and not isinstance(catalog, Mapping):
        raise TypeError(
            f"catalog must be a dict, such as the `properties` of pyiceberg's, not {type(catalog).__name__}"
        )
    return {} if catalog is None else {"mayflow.catalog": json.dumps(as_settings(catalog))}


def as_settings(given: Mapping[str, object] | None) -> dict[str, str]:
    """Those that are None are left out."""
    present = {name: value for name, value in (given or {}).items() if value is not None}
    return {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in present.items()}


def as_variables(given: Mapping[str, str]) -> dict[str, str]:
    for name, value in given.items():
        if not name or "=" in name or not isinstance(value, str) or "\0" in name + value:
            raise ValueError(f"the variable {name!r} needs a name without `=`, and text without NUL as its value")
    return dict(given)


def positive(name: str, number: int) -> int:
    if not isinstance(number, int) or number < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {number!r}")
    return number


def not_negative(name: str, number: int) -> int:
    if not isinstance(number, int) or number < 0:
        raise ValueError(f"{name} must be a whole number of at least 0, not {number!r}")
    return number


def as_calls(function: Callable[..., Any], concurrency: int | None, rate: float | None, retries: int) -> Calls | None:
    """None for a plain `map`."""
    is_async = _is_async(function)
    if concurrency is not None and positive("concurrency", concurrency) > MAX_CONCURRENCY:
        raise ValueError(f"concurrency is for each task, and may be up to {MAX_CONCURRENCY}. For more, `repartition`")
    if rate is not None and not (isinstance(rate, int | float) and 0.01 <= rate < float("inf")):
        raise ValueError(f"rate is calls a second, and must be a number of at least 0.01, not {rate!r}")
    if not_negative("retries", retries) == 0 and not is_async and concurrency is None and rate is None:
        return None
    return Calls(function, is_async, concurrency or 1, rate, retries)


def as_function(operator: str, function: Callable[..., Any]) -> Callable[..., Any]:
    if not callable(function):
        raise TypeError(f"{operator} needs a function, not {type(function).__name__}")
    function = _built_if_class(function)
    if operator != "map" and _is_async(function):
        raise TypeError(f"{operator} cannot take an async function. {ONLY_MAP_AWAITS}")
    return function


def _is_async(function: Callable[..., Any]) -> bool:
    import inspect

    kind = function.__wrapped__ if isinstance(function, Built) else type(function)
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(kind.__call__)


def _built_if_class(function: Callable[..., Any]) -> Callable[..., Any]:
    """A class stands for its instance, if that needs no arguments and can be called. Any other is a constructor."""
    if not isinstance(function, type) or not any("__call__" in vars(parent) for parent in function.__mro__):
        return function
    import inspect

    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        return function
    return Built(function)
