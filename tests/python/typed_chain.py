"""What a type checker makes of a chain. `tests/ci/lint` gives this to mypy, and nothing runs it."""

from collections.abc import Iterator

from typing_extensions import assert_type

import mayflow
from mayflow import Dataset

words = mayflow.read_text("in").flat_map(str.split)
lengths = words.key_by(len)
assert_type(lengths, Dataset[tuple[int, str]])
assert_type(lengths.group_by_key(), Dataset[tuple[int, Iterator[str]]])
assert_type(lengths.join(lengths.map_values(float), "left").collect(), list[tuple[int, tuple[str, float | None]]])
words.reduce_by_key(max)  # type: ignore[misc]
