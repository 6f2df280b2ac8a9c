"""corpus.py FOLDER DOCUMENTS: seeded text with planted near duplicates, and how to score their removal.

Documents of one `family` are copies with 1% of their words changed, each made from the one before. Some families start
as a copy of another with 15% changed, which is like it but no duplicate.
"""

import json
import random
import string
import sys
from collections import Counter
from itertools import accumulate
from pathlib import Path

FILES = 8
VOCABULARY = 50_000


def make(folder: Path, count: int) -> None:
    rng = random.Random(1)
    vocabulary = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(VOCABULARY)]
    weights = list(accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))

    def draw(length: int) -> list[str]:
        return rng.choices(vocabulary, cum_weights=weights, k=length)

    def edited(words: list[str], share: float) -> list[str]:
        places = rng.sample(range(len(words)), round(share * len(words)))
        changes = dict(zip(places, draw(len(places)), strict=True))
        return [changes.get(place, word) for place, word in enumerate(words)]

    folder.mkdir()
    files = [(folder / f"{number}.jsonl").open("w") for number in range(FILES)]
    family, words = 0, draw(400)
    for number in range(count):
        kind = rng.random()
        if kind < 0.25:
            words = edited(words, 0.01)
        else:
            family, words = family + 1, edited(words, 0.15) if kind < 0.35 else draw(rng.randint(100, 700))
        sentences = (" ".join(words[at : at + 12]).capitalize() + "." for at in range(0, len(words), 12))
        print(json.dumps({"id": str(number), "family": family, "text": " ".join(sentences)}), file=rng.choice(files))
    for file in files:
        file.close()


def families(folder: Path) -> Counter:
    rows = (json.loads(line) for file in folder.glob("*.jsonl") for line in file.open())
    return Counter(row.get("metadata", row)["family"] for row in rows)


def score(corpus: Path, output: Path) -> tuple[float, float]:
    """Precision and recall. It is right to remove all but one of a family."""
    before, after = families(corpus), families(output)
    rightly = sum(size - max(1, after[family]) for family, size in before.items())
    return rightly / (before.total() - after.total()), rightly / (before.total() - len(before))


if __name__ == "__main__":
    make(Path(sys.argv[1]), int(sys.argv[2]))
