"""The user's own modules as a worker would import them: in a process that has not run the script."""

import os
import pickle
import subprocess
import sys
import tempfile
import traceback
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from types import FunctionType

from .._errors import Error
from .._task import context
from .._task.variables import Place, Variable, describe, state_of, survey

START = f"""
import pickle, sys
sys.path[:], request = pickle.load(sys.stdin.buffer)
from {__name__} import answer
answer(*request)
"""
PATIENCE_SECONDS = 600


@dataclass
class Fresh:
    digests: dict[Place, bytes] = field(default_factory=dict)
    # Of the code alone, for those that are functions.
    codes: dict[Place, bytes] = field(default_factory=dict)
    # The states of each module's random generators.
    generators: dict[str, set[bytes]] = field(default_factory=dict)
    # The modules that could not be imported, and why.
    failures: dict[str, str] = field(default_factory=dict)


def import_afresh(first: list[str], later: dict[str, Path], variables: dict[str, str]) -> Fresh:
    """Tasks import the `first` modules as they start. They may import others of `later`, which has all, as they run."""
    versions = tuple((name, str(file), file.stat().st_mtime_ns) for name, file in later.items())
    return _ask(tuple(first), versions, tuple(variables.items()))


def code_of(value: object) -> bytes | None:
    return describe(value.__code__).digest if type(value) is FunctionType else None


@lru_cache(maxsize=16)
def _ask(
    first: tuple[str, ...], versions: tuple[tuple[str, str, int], ...], variables: tuple[tuple[str, str], ...]
) -> Fresh:
    names = [name for name, *_ in versions]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, ".answer")
        request = pickle.dumps(([os.path.abspath(place) for place in sys.path], (first, names, file)))
        command = [sys.executable, "-c", START]
        try:
            ended = subprocess.run(
                command, input=request, capture_output=True, cwd=folder, env=dict(variables), timeout=PATIENCE_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise Error(f"importing {', '.join(names)} takes over {PATIENCE_SECONDS} s. Do less at import") from None
        if not file.exists():
            raise Error(
                f"importing {', '.join(names)} ends Python. Mend that:\n{ended.stderr.decode(errors='replace')}"
            )
        fresh: Fresh = pickle.loads(file.read_bytes())
        return fresh


def answer(first: list[str], names: list[str], file: Path) -> None:
    # As in a task, a module cannot start jobs.
    context.running = context.Task(str(file.parent), defaultdict(int), channel=None)  # type: ignore[arg-type]
    fresh = Fresh()
    unseen = names
    for wanted in (first, names):
        for name in wanted:
            try:
                import_module(name)
            except BaseException:
                fresh.failures[name] = traceback.format_exc(limit=-1)
        modules = [sys.modules[name] for name in names if name in sys.modules]
        for place, variable in survey(modules).items():
            if place[0] in unseen:
                _note(fresh, place, variable)
        unseen = [name for name in names if name not in sys.modules]
    file.write_bytes(pickle.dumps(fresh))
    # A module may have started threads.
    os._exit(0)


def _note(fresh: Fresh, place: Place, variable: Variable) -> None:
    fresh.digests[place] = variable.digest
    if code := code_of(variable.value):
        fresh.codes[place] = code
    if variable.generators:
        fresh.generators.setdefault(place[0], set()).update(map(state_of, variable.generators))
