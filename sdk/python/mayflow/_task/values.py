"""Values as bytes."""

import io
import pickle
import reprlib
from collections.abc import Iterable, Iterator
from typing import Any

import cloudpickle

from .._errors import Error

PROTOCOL = 5
BLOCK_BYTES = 64 << 10
LARGEST_BLOCK_BYTES = 1 << 20
# The IDs under which cloudpickle knows the classes that it carried by value, such as those of the user's script.
ID_OF_CLASS = cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS
CLASS_OF_ID = cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID

# Those that came with the job. Every later job of the chain has them too, so a value need only name them.
shipped_classes: set[type] = set()
_needs_cloudpickle = False


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, type) and obj in shipped_classes:
            return shipped_class, (ID_OF_CLASS[obj],)
        return super().reducer_override(obj)


def shipped_class(class_id: str) -> type:
    found: type = CLASS_OF_ID[class_id]
    return found


def dumps(value: object) -> bytes:
    global _needs_cloudpickle
    if not _needs_cloudpickle:
        try:
            return pickle.dumps(value, PROTOCOL)
        except (pickle.PicklingError, AttributeError, TypeError):
            # Failing is slow, and a job that has one such value has many.
            _needs_cloudpickle = True
    pickled = io.BytesIO()
    try:
        _Pickler(pickled, PROTOCOL).dump(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        advice = "Turn it into plain data first, such as a list or a dict"
        raise Error(
            f"the value {show(value)} cannot be passed on, since it does not pickle ({error}). {advice}"
        ) from None
    return pickled.getvalue()


def blocks(head: tuple[object, ...] | None, items: list[Any]) -> Iterator[tuple[bytes, int]]:
    """`items` as pickles that are not too large, each with its number of items. Each starts with any `head`."""
    block = dumps(items if head is None else (*head, items))
    if len(block) <= LARGEST_BLOCK_BYTES or len(items) == 1:
        yield block, len(items)
        return
    step = max(1, len(items) * BLOCK_BYTES // len(block))
    del block
    for start in range(0, len(items), step):
        yield from blocks(head, items[start : start + step])


def side_input(path: str) -> Iterable[Any]:
    """The items of a file of blocks."""
    with open(path, "rb") as file:
        while file.peek(1):
            yield from pickle.load(file)


class _Shortener(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = 200
        self.maxdict = self.maxlist = self.maxtuple = 12


def show(value: object) -> str:
    """A short text for a message."""
    text = _Shortener().repr(value)
    return text if len(text) <= 400 else text[:400] + "..."
