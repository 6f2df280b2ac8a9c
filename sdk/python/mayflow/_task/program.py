"""What one job's tasks do. The client pickles this, with the user's functions in it."""

import pickle
import sys
from types import CodeType
from typing import IO, TYPE_CHECKING, Any, Literal, NamedTuple

from . import values
from .operators import Operator

if TYPE_CHECKING:
    from .shuffles import Shuffle
    from .sinks import Sink

# How an input's records hold its items. None if each is one; else they are pickled lists, in lines as Base64.
Packing = Literal["blocks", "lines"] | None


class Branch(NamedTuple):
    """One input, and what is done to it before the shuffle."""

    packing: Packing
    operators: list[Operator]
    side: int
    # False if its items come from another job of the chain: only those of a source can be set aside.
    is_source: bool


class Program(NamedTuple):
    branches: list[Branch]
    shuffle: "Shuffle | None"
    after_shuffle: list[Operator]
    sink: "Sink"
    # How many items each task writes at most.
    limit: int | None


class _Unpickler(pickle.Unpickler):
    """Rebuilds the sets that the client pickled as sorted lists, each once."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self._sets: dict[int, object] = {}

    def persistent_load(self, pid: Any) -> object:
        number, kind, members = pid
        if number not in self._sets:
            self._sets[number] = kind(members)
        return self._sets[number]


def rebuild_code(arguments: tuple[Any, ...], file: str) -> CodeType:
    return CodeType(*arguments).replace(co_filename=file)


def load(path: str) -> Program:
    """The file has the folders of the script's packages, the program, and the classes that its items may be of."""
    with open(path, "rb") as file:
        unpickler = _Unpickler(file)
        sys.path += [folder for folder in unpickler.load() if folder not in sys.path]
        program: Program = unpickler.load()
        values.shipped_classes.update(unpickler.load())
    return program


class AssertHelpers:
    """Stands in for the module that pytest makes each `assert` call when it fails, since workers have no pytest."""

    _saferepr = staticmethod(repr)

    def _call_reprcompare(self, _operators: object, _results: object, explanations: list[str], _values: object) -> str:
        return " and ".join(explanations)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda first, *_: str(first)
