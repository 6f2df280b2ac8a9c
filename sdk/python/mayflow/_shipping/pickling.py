"""Pickling the user's functions, so that the same script gives the same bytes, and noting what they refer to."""

import collections
import dis
import io
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from .._errors import Error
from .._task.program import AssertHelpers, Program, rebuild_code
from .._task.values import CLASS_OF_ID, ID_OF_CLASS, shipped_class

PROTOCOL = 5
is_importable = cloudpickle.cloudpickle._should_pickle_by_reference
# How many classes have had each name. A notebook defines one anew each time that its cell is run.
_class_names: collections.Counter[str] = collections.Counter()


@dataclass
class References:
    """What some pickles need beside themselves. A job that reads another's items needs all that the other did."""

    # Top-level modules, of which only the user's own are shipped.
    modules: set[str] = field(default_factory=set)
    # The classes that travel by value, in order.
    classes: dict[type, None] = field(default_factory=dict)

    def update(self, others: "References") -> None:
        self.modules |= others.modules
        self.classes |= others.classes


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, references: References) -> None:
        super().__init__(file, PROTOCOL)
        self._references = references
        self.functions: list[types.FunctionType] = []

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, types.CodeType):
            return _reduce_code(obj)
        if owner := _exporter(obj):
            return getattr, owner
        if obj is not None and obj is sys.modules.get("_pytest.assertion.rewrite"):
            return AssertHelpers, ()
        if isinstance(obj, types.ModuleType):
            self._refer_to(obj.__name__)
        elif isinstance(obj, type | types.FunctionType):
            self._note(obj)
        elif isinstance(module := getattr(obj, "__module__", None), str):
            # A function in C, or one that a decorator has wrapped in an object.
            self._refer_to(module)
        return super().reducer_override(obj)

    def _note(self, definition: type | types.FunctionType) -> None:
        module = sys.modules.get(definition.__module__)
        if module is not None and _is_test(module):
            cloudpickle.register_pickle_by_value(module)
        if is_importable(definition):
            self._refer_to(definition.__module__)
        elif isinstance(definition, type):
            _name_class(definition)
            self._references.classes[definition] = None
        else:
            self.functions.append(definition)
            for name in _imports(definition):
                self._refer_to(name)

    def _refer_to(self, name: str) -> None:
        module = sys.modules.get(name)
        if module is None or not _is_test(module):
            self._references.modules.add(name.partition(".")[0])


class _ProgramPickler(_Pickler):
    """A set of text has another order in each process, so it is pickled as a sorted list."""

    def __init__(self, file: io.BytesIO, references: References) -> None:
        super().__init__(file, references)
        self._sets: dict[int, tuple[object, object]] = {}

    def persistent_id(self, obj: Any) -> object:
        if type(obj) not in (set, frozenset) or not all(type(member) is str for member in obj):
            return None
        if id(obj) not in self._sets:
            # Keeping the set keeps its ID from being used again.
            self._sets[id(obj)] = obj, (len(self._sets), type(obj), sorted(obj))
        return self._sets[id(obj)][1]


class _ItemPickler(_Pickler):
    """Only names the script's classes. They travel with the program, as they are when an action runs."""

    def reducer_override(self, obj: object) -> Any:
        reduced = super().reducer_override(obj)
        is_shipped = isinstance(obj, type) and obj in self._references.classes
        return (shipped_class, (ID_OF_CLASS[obj],)) if is_shipped else reduced


def dumps_program(installed: dict[str, list[str]], program: Program, references: References) -> bytes:
    file = io.BytesIO()
    pickler = _ProgramPickler(file, references)
    try:
        pickler.dump(installed)
        pickler.dump(program)
        pickler.dump(list(references.classes))
    except Exception as error:
        raise Error(_explain(pickler.functions, error)) from None
    return file.getvalue()


def dumps_items(items: list[Any], references: References) -> bytes:
    file = io.BytesIO()
    try:
        _ItemPickler(file, references).dump(items)
    except Exception as error:
        raise Error(f"an item does not pickle ({error}). Give `from_items` plain data") from None
    return file.getvalue()


def _reduce_code(code: types.CodeType) -> Any:
    """cloudpickle leaves out the name of its file, which tracebacks and the debugger need."""
    _, arguments = cloudpickle.cloudpickle._code_reduce(code)
    return rebuild_code, (arguments, code.co_filename)


def _exporter(obj: object) -> tuple[types.ModuleType, str] | None:
    """Where a method such as `random.random` is found. Pickling its object would give every task the same numbers."""
    owner = getattr(obj, "__self__", None) if callable(obj) and not isinstance(obj, type) else None
    if owner is None or not is_importable(type(owner)):
        return None
    module, name = sys.modules[type(owner).__module__], getattr(obj, "__name__", "")
    return (module, name) if getattr(module, name, None) is obj else None


def _is_test(module: types.ModuleType) -> bool:
    """Whether pytest has rewritten it. Importing it would need pytest, so its functions travel as a script's do."""
    return "@pytest_ar" in getattr(module, "__dict__", ())


def _name_class(definition: type) -> None:
    """cloudpickle would give it a random ID."""
    if definition not in ID_OF_CLASS:
        name = f"{definition.__module__}.{definition.__qualname__}"
        _class_names[name] += 1
        ID_OF_CLASS[definition] = f"{name}#{_class_names[name]}"
        CLASS_OF_ID[ID_OF_CLASS[definition]] = definition


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _imports(function: types.FunctionType) -> Iterator[str]:
    """The modules that it imports as it runs. A relative import is of its own package."""
    for code in _codes(function.__code__):
        for instruction in dis.get_instructions(code):
            if instruction.opname == "IMPORT_NAME":
                yield instruction.argval
                yield function.__globals__.get("__package__") or ""


def _explain(functions: list[types.FunctionType], error: Exception) -> str:
    advice = "Make it inside the function, or once for each task with `map_partitions`"
    for function in reversed(functions):
        for name, value in _captured(function):
            try:
                cloudpickle.dumps(value)
            except Exception as cause:
                code = function.__code__
                return (
                    f"the function {function.__name__} ({code.co_filename}, line {code.co_firstlineno}) cannot be "
                    f"sent to the workers. It uses `{name}`, which does not pickle: {cause}. {advice}"
                )
    return f"a function cannot be sent to the workers, since something that it holds does not pickle: {error}. {advice}"


def _captured(function: types.FunctionType) -> Iterator[tuple[str, object]]:
    for code in _codes(function.__code__):
        yield from ((name, function.__globals__[name]) for name in code.co_names if name in function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        # A variable that has no value yet has an empty cell.
        if cell != types.CellType():
            yield name, cell.cell_contents
