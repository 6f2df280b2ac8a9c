"""From Python 3.14 on, annotations are evaluated only when asked for, and may name what does not exist.

cloudpickle fails on those of such a function, and drops those of every class.
"""

import contextlib
import functools
import sys
import types
from collections.abc import Iterator
from importlib import import_module
from typing import Any

annotationlib: Any = import_module("annotationlib") if sys.version_info >= (3, 14) else None
# The types of earlier versions say that it has no `__annotate__`.
FUNCTION: Any = types.FunctionType


def _of(owner: object) -> dict[str, object]:
    return dict(annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF))


@contextlib.contextmanager
def readable(obj: Any) -> Iterator[None]:
    """Meanwhile, a function's annotations have forward references for the names that do not exist."""
    deferred = obj.__annotate__ if annotationlib and isinstance(obj, FUNCTION) else None
    if deferred is None:
        yield
        return
    obj.__annotations__ = _of(obj)
    try:
        yield
    finally:
        obj.__annotate__ = deferred


def keep(definition: type, reduced: Any) -> None:
    """Adds them to the state of a class that travels by value."""
    if annotationlib and (found := _of(definition)):
        namespace, _ = reduced[2]
        namespace.pop("__annotations_cache__", None)
        namespace["__annotations__"] = found


def reduce_reference(obj: Any) -> Any:
    """A forward reference holds all the globals of its module."""
    if annotationlib and isinstance(obj, annotationlib.ForwardRef):
        return functools.partial(annotationlib.ForwardRef, module=obj.__forward_module__), (obj.__forward_arg__,)
    return None
