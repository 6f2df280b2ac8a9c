"""What a script has set up around its functions. Each attempt starts from that, whatever its process did before."""

import decimal
import sys
from collections.abc import Callable
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

from .._errors import Error
from . import context
from .variables import Place, Variable, owner_of, state_of, survey

COPIED_GENERATOR = (
    "a function drew from a random generator, a {kind}, of which each task has a copy, so all would get the same "
    "numbers. Make the generator inside the function, as by `random.Random()` or `default_rng()`. For the same numbers "
    "in each run, seed it with the item, as by `random.Random(row_id)`"
)
# What can be done to an object without asking it for an attribute.
OPERATIONS = (
    "getattr call bool len iter next contains getitem setitem delitem enter str repr format bytes fspath hash index "
    "int float eq ne lt le gt ge neg add radd sub rsub mul rmul truediv rtruediv mod rmod"
)


class Withheld:
    """Stands for a value that the script has assigned, and that has not been sent. Any use of it fails the job."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


def _refuse(withheld: Withheld, *_: object, **__: object) -> NoReturn:
    raise Error(withheld.reason)


class Patch(NamedTuple):
    """A change to an object that must stay the one that its module has made."""

    apply: Callable[[Any, Any], object]
    content: Any


class Deleted:
    """Stands for the value of a variable that the script has deleted."""


def register_all(dispatcher: Any, registry: dict[type, Any]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)


def set_variable(variable: ContextVar[Any], value: Any) -> None:
    variable.set(value)


def set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    vars(target).update(attributes)


def change_result(cached: Callable[[], Any], changed: Any) -> None:
    result = cached()
    if isinstance(result, dict | list | set):
        result.clear()
        (result.extend if isinstance(result, list) else result.update)(changed)
    else:
        set_attributes(result, vars(changed))


class Surroundings(NamedTuple):
    assignments: list[tuple[Place, Any]]
    # The variables whose values have not been sent, and why.
    withheld: list[tuple[Place, str]]
    # Loading them is what makes `__subclasses__` find them.
    subclasses: list[type]
    decimals: decimal.Context
    # The script's, if it has one and its functions may use that.
    locale: str | None
    # For each module that has any, the states of the generators that a fresh import makes.
    generators_of_modules: dict[str, set[bytes]]

    def set_up(self) -> None:
        for name in self.generators_of_modules:
            _import_if_possible(name)
        # A module must not see the assignments while it is being imported, since it did not in the script.
        # Two functions may share a variable, which is then sent for one and withheld for the other.
        assignments = [*((place, Withheld(reason)) for place, reason in self.withheld), *self.assignments]
        modules = [_import_if_possible(place[0]) for place, _ in assignments]
        for module, (place, value) in zip(modules, assignments, strict=True):
            if module is not None:
                _assign(owner_of(module, place), place[-1], value)
        decimal.setcontext(self.decimals)
        if self.locale is not None:
            _set_locale(self.locale)
        # A module that seeds these as it is imported would give each process the same numbers.
        for name in sys.modules.keys() & {"random", "numpy.random"}:
            sys.modules[name].seed()


class Watch:
    """Sees what an attempt does to its random generators and to the user's modules."""

    def __init__(self, surroundings: Surroundings, copied: list[Any], is_only_task: bool) -> None:
        """`copied` are the generators that came with the functions."""
        # Another stage's modules must not see these assignments as they are imported.
        self._is_bound_to_stage = bool(surroundings.assignments or surroundings.withheld or surroundings.locale)
        self._before = _survey()
        of_modules = {id(each): each for variable in self._before.values() for each in variable.generators}
        fresh = {state for states in surroundings.generators_of_modules.values() for state in states}
        seeded = [each for each in of_modules.values() if state_of(each) in fresh]
        watched = [] if is_only_task else [*copied, *seeded]
        self._generators = {id(each): (each, state_of(each)) for each in watched}
        for generator in (each for each in watched if hasattr(each, "getstate")):
            vars(generator)["seed"] = self._seeder(generator)

    def finish(self) -> dict[str, object]:
        """Fails if a generator was used. Returns what the engine must know to use the process again."""
        for generator, state in self._generators.values():
            _check_unused(generator, state)
        return {"is_spent": self._has_left_state(), "is_bound_to_stage": self._is_bound_to_stage}

    def _has_left_state(self) -> bool:
        """Whether the next attempt in this process could tell that this one has run."""
        after = _survey()
        is_changed = (each.has_hidden_state or each.digest != self._before[at].digest for at, each in after.items())
        return after.keys() != self._before.keys() or any(is_changed)

    def _seeder(self, generator: Any) -> Callable[..., None]:
        def seed(*arguments: Any, **options: Any) -> None:
            """From then on its numbers are its task's own."""
            if watched := self._generators.pop(id(generator), None):
                _check_unused(*watched)
            type(generator).seed(generator, *arguments, **options)

        return seed


def _assign(owner: Any, name: str, value: Any) -> None:
    if type(value) is Patch:
        value.apply(getattr(owner, name), value.content)
    elif value is not Deleted:
        setattr(owner, name, value)
    elif hasattr(owner, name):
        delattr(owner, name)


def _check_unused(generator: Any, state: bytes) -> None:
    if state_of(generator) != state:
        context.current().is_on_record = False
        raise Error(COPIED_GENERATOR.format(kind=type(generator).__name__))


def _survey() -> dict[Place, Variable]:
    folder = context.current().modules
    modules = [module for module in list(sys.modules.values()) if type(module) is ModuleType]
    return survey(module for module in modules if str(vars(module).get("__file__")).startswith(folder))


def _import_if_possible(name: str) -> ModuleType | None:
    try:
        return import_module(name)
    except ImportError:
        # Only the script uses it. A function that did would fail in the same way.
        return None


def _set_locale(name: str) -> None:
    import locale

    try:
        locale.setlocale(locale.LC_ALL, name)
    except locale.Error:
        raise Error(
            f"the script has set the locale {name!r}, which the workers lack. Install it, or set none"
        ) from None


for _operation in OPERATIONS.split():
    setattr(Withheld, f"__{_operation}__", _refuse)
