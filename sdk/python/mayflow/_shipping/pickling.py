"""Pickling the user's functions, so that the same script gives the same bytes, and noting what they refer to."""

import ast
import collections
import contextlib
import dis
import functools
import io
import itertools
import os
import random
import sys
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

import cloudpickle

from .._errors import Error
from .._task.copies import clients_copy
from .._task.program import AssertHelpers, Program, rebuild_cached, rebuild_code, rebuild_dispatcher
from .._task.surroundings import register_all
from .._task.values import CLASS_OF_ID, ID_OF_CLASS, shipped_class
from .._task.variables import CACHED_FUNCTION, Place, codes_in, is_dispatcher, is_generator
from . import annotations
from .assignments import Found, Trial
from .references import References

PROTOCOL = 5
is_importable = cloudpickle.cloudpickle._should_pickle_by_reference
# How many classes have had each name. A notebook defines one anew each time that its cell is run.
_class_names: collections.Counter[str] = collections.Counter()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: IO[bytes], references: References) -> None:
        super().__init__(file, PROTOCOL)
        self._references = references
        self.functions: list[types.FunctionType] = []
        self.generators: list[object] = []

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, types.CodeType):
            return _reduce_code(obj)
        if owner := _exporter(obj):
            return getattr, owner
        if obj is not None and obj is sys.modules.get("_pytest.assertion.rewrite"):
            return AssertHelpers, ()
        if reduced := _reduce_wrapper(obj) or annotations.reduce_reference(obj):
            return reduced
        if is_generator(obj):
            self.generators.append(obj)
        if isinstance(obj, types.ModuleType):
            self._refer_to(obj.__name__)
        elif isinstance(obj, type | types.FunctionType):
            self._note(obj)
        elif isinstance(module := getattr(obj, "__module__", None), str):
            # A function in C, or one that a decorator has wrapped in an object.
            self._refer_to(module, obj.__qualname__ if type(obj) is CACHED_FUNCTION else "")
        with annotations.readable(obj):
            reduced = super().reducer_override(obj)
        if isinstance(obj, type) and obj in self._references.classes and len(reduced) > 2:
            annotations.keep(obj, reduced)
            if "__slots__" in vars(obj):
                _keep_slots(obj, reduced)
        return reduced

    def _note(self, definition: type | types.FunctionType) -> None:
        module = sys.modules.get(definition.__module__)
        if module is not None and _is_test(module):
            cloudpickle.register_pickle_by_value(module)
        if is_importable(definition):
            self._refer_to(definition.__module__, definition.__qualname__)
        elif isinstance(definition, type):
            _name_class(definition)
            self._references.classes[definition] = None
        else:
            self.functions.append(definition)
            self._references.codes.add(definition.__code__)
            for name in _imports(definition):
                self._ship(name)

    def _refer_to(self, module: str, name: str = "") -> None:
        self._references.imports.add(module)
        self._references.names.add(name.partition(".")[0])
        self._ship(module)

    def _ship(self, name: str) -> None:
        module = sys.modules.get(name)
        if module is None or not _is_test(module):
            self._references.modules.add(name.partition(".")[0])


class _ProgramPickler(_Pickler):
    """Only names the objects that tasks get from the user's modules, which are `unchanged`.

    A set of text has another order in each process, so it is pickled as a sorted list.
    """

    def __init__(self, file: io.BytesIO, references: References, unchanged: Mapping[int, Place]) -> None:
        super().__init__(file, references)
        self._unchanged = unchanged
        self._sets: dict[int, tuple[object, object]] = {}

    def persistent_id(self, obj: Any) -> object:
        if place := self._unchanged.get(id(obj)):
            self._refer_to(*place[:2])
            return place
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


def dumps_program(
    installed: dict[str, list[str]], program: Program, references: References, find: Callable[[Trial], Found]
) -> bytes:
    # This shows which modules the functions use, and so which of the objects that they hold are those modules' own.
    note_needs([program, *references.classes], references)
    surroundings, unchanged = find(functools.partial(_try, references))
    file = io.BytesIO()
    pickler = _ProgramPickler(file, references, unchanged)
    try:
        pickler.dump(installed)
        pickler.dump((program, surroundings))
        pickler.dump(list(references.classes))
        pickler.dump(list(pickler.generators))
    except Exception as error:
        raise Error(_explain(pickler.functions, error)) from None
    return file.getvalue()


def note_needs(value: object, references: References) -> None:
    with open(os.devnull, "wb") as nowhere, contextlib.suppress(Exception):
        # If that fails, so will the pickling that counts, and say why.
        _Pickler(nowhere, references).dump(value)


def _try(references: References, unchanged: Mapping[int, Place], value: object) -> bytes:
    file = io.BytesIO()
    needs = References()
    _ProgramPickler(file, needs, unchanged).dump(value)
    references.update(needs)
    return file.getvalue()


def take_item(item: Any) -> Any:
    """A generator may go on to change it, and it may be in the list twice."""
    try:
        return clients_copy(item)
    except Exception as error:
        raise _unfit_item(error) from None


def _unfit_item(error: Exception) -> Error:
    return Error(f"an item does not pickle ({error}). Give `from_items` plain data")


def dumps_items(items: list[Any], references: References) -> bytes:
    file = io.BytesIO()
    try:
        _ItemPickler(file, references).dump(items)
    except Exception as error:
        raise _unfit_item(error) from None
    return file.getvalue()


def _reduce_code(code: types.CodeType) -> Any:
    """cloudpickle leaves out the name of its file, which tracebacks and the debugger need."""
    _, arguments = cloudpickle.cloudpickle._code_reduce(code)
    return rebuild_code, (arguments, code.co_filename)


def _reduce_wrapper(obj: Any) -> Any:
    """These pickle only by name, which a task cannot look up in the script, or not at all."""
    if type(obj) is random.SystemRandom:
        return random.SystemRandom, ()
    if type(obj) is itertools.count and sys.version_info >= (3, 14):
        return itertools.count, ast.literal_eval(f"{repr(obj).removeprefix('count').removesuffix(')')},)")
    if type(obj) is functools.cached_property:
        return functools.cached_property, (obj.func,), {"attrname": obj.attrname}
    if is_dispatcher(obj) and (not is_importable(obj) or _is_test(sys.modules[obj.__module__])):
        # Its functions may call it, so they come as its state.
        return rebuild_dispatcher, (obj.__qualname__,), dict(obj.registry), None, None, register_all
    if type(obj) is not CACHED_FUNCTION:
        return None
    module = sys.modules.get(obj.__module__)
    found = functools.reduce(lambda owner, name: getattr(owner, name, None), obj.__qualname__.split("."), module)
    if module is not None and found is obj and obj.__module__ != "__main__" and not _is_test(module):
        return None
    return rebuild_cached, (obj.__wrapped__, obj.cache_parameters())


def _keep_slots(definition: type, reduced: Any) -> None:
    """cloudpickle sets them too late to have effect, so the objects that a task made would not load in the script."""
    if reduced[0] is cloudpickle.cloudpickle._make_skeleton_class:
        _, _, bases, namespace, *_ = reduced[1]
        # That sets its own, and refuses any others.
        if typing.NamedTuple not in bases:
            namespace["__slots__"] = vars(definition)["__slots__"]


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


def _imports(function: types.FunctionType) -> Iterator[str]:
    """The modules that it imports as it runs. A relative import is of its own package."""
    for code in codes_in(function.__code__):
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
    for code in codes_in(function.__code__):
        yield from ((name, function.__globals__[name]) for name in code.co_names if name in function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        # A variable that has no value yet has an empty cell.
        if cell != types.CellType():
            yield name, cell.cell_contents
