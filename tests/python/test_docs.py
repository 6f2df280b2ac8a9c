"""The examples in the docs and in the docstrings run."""

import doctest
import re

import pytest
from conftest import ROOT, run_script

import mayflow


@pytest.mark.parametrize("page", ["docs/python.md", "README.md"])
def test_the_examples_of_a_page_run_as_one_script(page):
    examples = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    assert examples
    run_script(f"import shutil; shutil.copy({str(ROOT / 'LICENSE')!r}, '.')\n" + "\n".join(examples))


def test_the_docstrings_examples_run(client):
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(mayflow.Dataset, module=False, globs={"from_items": mayflow.from_items}):
        runner.run(test)
    failed, attempted = runner.summarize(verbose=False)
    assert failed == 0 and attempted > 10


def test_the_page_names_every_public_name():
    page = (ROOT / "docs/python.md").read_text()
    methods = [name for kind in (mayflow.Dataset, mayflow.Job) for name in vars(kind) if not name.startswith("_")]
    # What `status` and `counter` return is described there.
    assert [name for name in [*mayflow.__all__, *methods] if name not in page] == ["Counter", "Status"]
