"""A batch between two functions. It is bytes, which only the engine converts, in its `batches/pieces.rs`."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from . import context
from .channel import FRAME_BYTES, Channel, strings

# What its bytes are and what is yet to be done to them, those bytes, and its number of rows. With no header, it is a
# stream of Arrow's.
Piece = tuple[dict[str, Any] | None, bytes, int]


def converted(pieces: Sequence[Piece], wanted: str) -> Any:
    """All of them together, as `arrow`, `rows`, `arrays` or `columns`."""
    parts = [part for header, content, _ in pieces for part in (_encoded(header), content)]
    return context.current().channel.ask(*strings([json.dumps(wanted).encode(), *parts]))


def streams_of(pieces: Sequence[Piece]) -> list[bytes]:
    """Streams of Arrow's that all have one schema."""
    if not any(header for header, _, _ in pieces) and len({_schema_in(stream) for _, stream, _ in pieces}) == 1:
        return [stream for _, stream, _ in pieces]
    return [converted(pieces, "arrow")[1]]


def sliced(piece: Piece, first: int, count: int) -> Piece:
    header, content, rows = piece
    if count >= rows:
        return piece
    earlier, _ = (header or {}).get("rows", (0, rows))
    return {**(header or {}), "rows": (earlier + first, count)}, content, count


def with_columns(piece: Piece, columns: list[str]) -> Piece:
    header, content, rows = piece if "columns" not in (piece[0] or {}) else converted([piece], "arrow")
    return {**(header or {}), "columns": columns}, content, rows


def send(pieces: Iterable[Piece], side: int, channel: Channel) -> int:
    """Gives them to the shuffle or the output. Returns how many rows they had."""
    total = 0
    parts: list[bytes] = []
    room = FRAME_BYTES
    last_header, encoded = None, b""
    for header, content, rows in pieces:
        if header != last_header:
            last_header, encoded = header, _encoded(header)
        parts += encoded, content
        total += rows
        room -= len(content)
        if room < 0:
            channel.send(b"W", bytes([side]), *strings(parts))
            parts = []
            room = FRAME_BYTES
    channel.send(b"W", bytes([side]), *strings(parts))
    return total


def _encoded(header: dict[str, Any] | None) -> bytes:
    return json.dumps(header).encode() if header else b""


def _schema_in(stream: bytes) -> bytes:
    """A stream starts with a mark, the length of its schema, and that."""
    return stream[: 8 + int.from_bytes(stream[4:8], "little")]
