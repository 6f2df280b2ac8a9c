"""The benchmark's jobs, their data, and how to tell that two answers agree."""

import hashlib
import os
import subprocess
import zlib
from dataclasses import dataclass
from pathlib import Path

BENCH, RELEASE = Path(os.environ["BENCH"]), Path(os.environ["RELEASE"])
MAYFLOW, LAB = RELEASE / "mayflow", RELEASE / "mayflow-lab"
PYTHON = BENCH / "venv/bin/python"
GB = 10**9
EVENTS = 4_000_000


@dataclass(frozen=True)
class Work:
    name: str
    kind: str
    shape: str
    size: int
    files: int = 8

    def data(self) -> Path:
        arguments = [str(self.size), str(self.files)]
        return made(
            "-".join([self.shape, *arguments]), lambda folder: [LAB, "generate", self.shape, folder, *arguments]
        )

    def digest(self, output: Path) -> str:
        """A sort's order counts. Other answers are sets of lines, with sums rounded to cents."""
        ordered, unordered = hashlib.sha256(), 0
        for part in sorted(output.glob("part-*")):
            with part.open("rb") as file:
                if self.kind == "sort":
                    while block := file.read(1 << 20):
                        ordered.update(block)
                elif self.kind == "agg":
                    unordered += sum(
                        zlib.crc32(b"%s %.2f" % (key, float(total))) for key, total in map(bytes.split, file)
                    )
                else:
                    unordered += sum(map(zlib.crc32, file))
        return f"{ordered.hexdigest()} {unordered}"


def made(name: str, command) -> Path:
    """A folder of data. Unless it is there, runs what `command` returns for the folder to make."""
    folder = BENCH / "data" / name
    if not folder.exists():
        subprocess.run(command(f"{folder}.new"), check=True)
        Path(f"{folder}.new").rename(folder)
    return folder


def events(count: int = EVENTS, form: str = "jsonl") -> Path:
    script = Path(__file__).with_name("make_events.py")
    return made(f"events-{count}-{form}", lambda folder: [PYTHON, script, folder, str(count), form])


WORDCOUNT = Work("word count, 1 GiB", "wordcount", "text", 1 << 30)
SORT = Work("sort, 1 GB", "sort", "records", GB)
REVENUE = Work("revenue, 1 GB", "agg", "visits", GB)
ONE_LINE = Work("one line", "wordcount", "text", 1, 1)
TINY = Work("1,000 tasks", "wordcount", "text", 1000, 1000)
LARGE = [WORDCOUNT, SORT, REVENUE]
SHAPES = [
    *(Work(f"sort, {shape}, 1 GB", "sort", shape, GB) for shape in ["long-keys", "shared-prefix", "hot-key", "sorted"]),
    Work("word count, distinct, 250 MB", "wordcount", "distinct", GB // 4),
]
