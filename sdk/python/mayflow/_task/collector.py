"""The map side of a shuffle: pairs on their way to the engine, and how much may be gathered before they go."""

from . import context, values
from .channel import FRAME_BYTES, Channel

# What Python's objects take, roughly: this much for each pair, and this many times the size of its pickle.
PAIR_BYTES = 100
EXPANSION = 3
LONGEST_STRIDE = 128


class Collector:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._strings: list[bytes] = []
        self._bytes = 0
        self.records = 0

    def add(self, key: bytes, order: bytes, value: bytes, records: int = 1) -> None:
        self._strings += key, order, value
        self._bytes += len(key) + len(order) + len(value)
        self.records += records
        if self._bytes >= FRAME_BYTES:
            self.flush()

    def flush(self) -> None:
        self._channel.send_strings(b"P", self._strings)
        self._strings = []
        self._bytes = 0


class Scale:
    """Judges the memory that gathered items take, by weighing one now and then."""

    def __init__(self) -> None:
        # The engine's sort buffer has the whole budget beside this.
        self._budget = context.current().budget_bytes // 2
        self._weight = 0
        self.stride = 1

    def is_full(self, last: object) -> bool:
        """Takes the last of `stride` more items. Once it has said yes, it starts again from nothing."""
        weight = PAIR_BYTES + EXPANSION * len(values.dumps(last))
        self._weight += self.stride * weight
        self.stride = max(1, min(2 * self.stride, LONGEST_STRIDE, self._budget // 64 // weight))
        if self._weight < self._budget:
            return False
        self._weight = 0
        return True
