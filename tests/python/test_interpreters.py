"""What differs between versions and builds of Python. `tests/ci/python-versions` runs these on several."""

import sys

import pytest
from conftest import failure_of, run_script

from mayflow._shipping import interpreters
from mayflow._shipping.interpreters import VERSION, Python
from mayflow._shipping.requirements import Requirements

# From Python 3.14 on, an annotation is evaluated only when something asks for it.
ANNOTATED = f"""
    {"from __future__ import annotations" if sys.version_info < (3, 14) else ""}
    import abc, dataclasses, typing, mayflow
    if typing.TYPE_CHECKING:
        from decimal import Decimal

    class Priced(abc.ABC):
        @abc.abstractmethod
        def price(self) -> Decimal: ...

    @dataclasses.dataclass(frozen=True)
    class Item(Priced):
        cents: Decimal
        def price(self) -> Decimal:
            return self.cents

    class Pair(typing.NamedTuple):
        left: Decimal
        right: int

    class Plain:
        cents: Decimal

    def double(cents: Decimal) -> list[Decimal]:
        assert list(Plain.__annotations__) == ["cents"]
        return Item(Pair(cents, 2).left * 2)

    print(mayflow.from_items([1, 2]).map(double).collect())
"""


def test_annotations_may_name_what_only_a_type_checker_imports():
    assert run_script(ANNOTATED)[0] == "[Item(cents=2), Item(cents=4)]\n"


@pytest.mark.parametrize("own", ["", interpreters.FREE_THREADED])
def test_wheels_do_not_go_between_free_threaded_and_ordinary_builds(own, monkeypatch, folder):
    monkeypatch.setattr(interpreters, "OWN_BUILD", own)
    workers = Python(VERSION, "linux-x86_64" + ("" if own else interpreters.FREE_THREADED), 28)
    assert "free-threaded" in failure_of(lambda: Requirements(["numpy"]).archive(workers, folder))


def test_a_wheel_that_an_old_lambda_cannot_load_is_met_with_the_cure(folder):
    lambda_311 = Python(VERSION, "linux-x86_64", 26).for_wheels()
    assert "PythonVersion=3.12" in failure_of(lambda: Requirements(["pyarrow>=22"]).archive(lambda_311, folder))
