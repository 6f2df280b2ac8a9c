"""What one stage's tasks do. The client pickles this, with the user's functions in it."""

import functools
import gc
import os
import pickle
import sys
from collections.abc import Callable
from importlib import import_module
from types import CodeType
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from .._errors import Error
from . import listings, values
from .feeds import Branch
from .operators import Operator
from .surroundings import Watch
from .variables import owner_of

if TYPE_CHECKING:
    from .shuffles import Shuffle
    from .sinks import Sink


class Program(NamedTuple):
    branches: list[Branch]
    shuffle: "Shuffle | None"
    after_shuffle: list[Operator]
    sink: "Sink"
    # How many items each task writes at most.
    limit: int | None
    # Whether its maps are all the tasks of their action.
    is_whole: bool


class _Unpickler(pickle.Unpickler):
    """Finds the objects of modules that the client named, and rebuilds the sets that it sorted, each once."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self._sets: dict[int, object] = {}

    def persistent_load(self, pid: Any) -> object:
        if isinstance(pid[0], str):
            return getattr(owner_of(import_module(pid[0]), pid), pid[-1])
        number, kind, members = pid
        if number not in self._sets:
            self._sets[number] = kind(members)
        return self._sets[number]


def rebuild_code(arguments: tuple[Any, ...], file: str) -> CodeType:
    code = CodeType(*arguments).replace(co_filename=file)
    listings.carried.append(code)
    return code


def rebuild_cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    cached: Callable[..., Any] = functools.lru_cache(**parameters)(function)
    return cached


def rebuild_dispatcher(name: str) -> Callable[..., Any]:
    """Its registry has the function for `object` too."""

    def unset(_: object) -> None: ...

    unset.__name__ = name
    return functools.singledispatch(unset)


def path_in(shipped: str, stage: int) -> str:
    return os.path.join(shipped, f"program-{stage}")


def load(path: str, maps: int) -> tuple[Program, Watch]:
    """Gives an attempt a fresh copy of all that the functions hold.

    The file has the folders of the script's packages, the program with its surroundings, the classes that its items
    may be of, and the random generators among all that.
    """
    with open(path, "rb") as file:
        unpickler = _Unpickler(file)
        folders = unpickler.load()
        if isinstance(folders, str):
            raise Error("the job's functions stayed in the process of a Client(in_process=True). Run the test again")
        sys.path += [folder for folder in folders if folder not in sys.path]
        program, surroundings = unpickler.load()
        values.shipped_classes.update(unpickler.load())
        generators = unpickler.load()
    surroundings.set_up()
    values.keep_folds()
    return program, Watch(surroundings, generators, is_only_task=program.is_whole and maps == 1)


def unload() -> None:
    """Functions and their globals refer to each other, so only a search for cycles frees them."""
    values.shipped_classes.clear()
    values.CLASS_OF_ID.clear()
    listings.carried.clear()
    gc.collect()


class AssertHelpers:
    """Stands in for the module that pytest makes each `assert` call when it fails, since workers have no pytest."""

    _saferepr = staticmethod(repr)

    def _call_reprcompare(self, _operators: object, _results: object, explanations: list[str], _values: object) -> str:
        return " and ".join(explanations)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda first, *_: str(first)
