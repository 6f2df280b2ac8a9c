"""The entries of an output's `_bad_records/`, as items again."""

import binascii
import io
import pickle
import re
from collections.abc import Iterator
from typing import Any

from .._errors import Error
from . import context, pieces
from .operators import Items

# Whoever can write to an output must not be able to run code here, so these are all that an item can be made of.
PLAIN_CLASSES = {
    "builtins": {"set", "frozenset", "bytearray", "complex"},
    "collections": {"OrderedDict", "deque", "Counter"},
    "datetime": {"date", "time", "datetime", "timedelta", "timezone"},
    "decimal": {"Decimal"},
    "uuid": {"UUID"},
    f"{__package__}.nanoseconds": {"with_nanoseconds"},
}
# In the name of a file of entries, this tells the maps of one stage apart.
MAP_NUMBER = re.compile(r"-\d{5,}(_\d+)?(?=[-.])")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in PLAIN_CLASSES.get(module, ()):
            raise Error(
                "an item that was set aside is not plain data, but has an object of some other class. "
                "Read `_bad_records` with `read_json`, whose `record` has the item as text"
            )
        return super().find_class(module, name)


def keyed(entries: Items) -> Items:
    """Leaves out the entries of damaged files, which have no record."""
    for entry in entries:
        if "offset" in entry:
            reader = MAP_NUMBER.sub("", context.input_file().rpartition("/")[2], count=1)
            yield (entry["file"], entry["offset"]), (reader, entry)


def items(groups: Iterator[tuple[object, Iterator[tuple[str, dict[str, Any]]]]]) -> Items:
    """A record that several stages or runs have set aside is given once."""
    for _, listings in groups:
        # The items of `from_items` share offsets, and may be equal.
        first_readers: dict[object, str] = {}
        for reader, entry in listings:
            content = entry.get("record", entry.get("record_hex"))
            if first_readers.setdefault(content, reader) == reader:
                yield _item(entry)


def _item(entry: dict[str, Any]) -> Any:
    if "item" not in entry:
        return entry["record"] if "record" in entry else bytes.fromhex(entry["record_hex"])
    item, is_piece = _Unpickler(io.BytesIO(binascii.a2b_base64(entry["item"]))).load()
    return pieces.converted([item], "rows")[1][0] if is_piece else item
