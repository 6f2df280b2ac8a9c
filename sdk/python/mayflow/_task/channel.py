"""The socket to the engine, whose `python/channel.rs` describes the frames."""

import json
import pickle
import struct
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

# The engine's `Protocol::CURRENT`. It refuses a package that has another.
PROTOCOL = 3
HEADER = struct.Struct("<cI")
FRAME_BYTES = 128 << 10


class Channel:
    def __init__(self, socket: int, on_end: Callable[[], NoReturn]) -> None:
        """`on_end` is called if the engine has gone."""
        self._on_end = on_end
        self._incoming = open(socket, "rb")
        self._outgoing = open(socket, "wb", closefd=False)
        # The frames that came while an answer was awaited.
        self._early: deque[tuple[bytes, bytes]] = deque()
        self.send_json(b"V", PROTOCOL)

    def receive(self) -> tuple[bytes, bytes]:
        return self._early.popleft() if self._early else self._read()

    def ask(self, *question: bytes) -> Any:
        self.send(b"Q", *question)
        while (frame := self._read())[0] != b"Y":
            self._early.append(frame)
        return pickle.loads(frame[1])

    def _read(self) -> tuple[bytes, bytes]:
        header = self._incoming.read(HEADER.size)
        if len(header) < HEADER.size:
            self._on_end()
        kind, length = HEADER.unpack(header)
        return kind, self._incoming.read(length)

    def batches(self, oldest_needed: Callable[[], int | None] = lambda: None) -> Iterator[bytes]:
        """The pickles of the attempt's input. The engine keeps what it knows of any earlier ones that are needed."""
        while True:
            kind, body = self.receive()
            oldest = oldest_needed()
            self.send(b"T", b"" if oldest is None else oldest.to_bytes(8, "little"))
            if kind == b"E":
                return
            yield body

    def send(self, kind: bytes, *body: bytes) -> None:
        length = sum(map(len, body))
        # One write wakes the engine once, but a large frame is not worth a copy.
        parts = [HEADER.pack(kind, length), *body]
        self._outgoing.writelines(parts if length > 2 * FRAME_BYTES else [b"".join(parts)])
        self._outgoing.flush()

    def send_json(self, kind: bytes, value: object) -> None:
        self.send(kind, json.dumps(value, ensure_ascii=False).encode(errors="replace"))

    def close(self) -> None:
        self._incoming.close()


def strings(each: Sequence[bytes]) -> tuple[bytes, bytes]:
    """A part of a frame's body."""
    return struct.pack(f"<{len(each) + 1}I", len(each), *map(len, each)), b"".join(each)
