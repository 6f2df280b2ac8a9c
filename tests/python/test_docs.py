"""The examples in the docs and in the docstrings run."""

import doctest
import re
import subprocess
import sys

import pytest
from conftest import ROOT, command, run_script, script_variables

import mayflow


@pytest.mark.parametrize(
    "page",
    ["docs/python.md", "docs/batches.md", "docs/functions.md", "docs/services.md", "docs/tables.md", "README.md"],
)
def test_the_examples_of_a_page_run_as_one_script(page):
    examples = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    assert examples
    run_script(f"import shutil; shutil.copy({str(ROOT / 'LICENSE')!r}, '.')\n" + "\n".join(examples))


def test_the_tutorial_runs_on_this_machine(folder):
    blocks = re.findall(r"^```sh test\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL | re.MULTILINE)
    programs = f'python() {{ "{sys.executable}" "$@"; }}; mayflow() {{ "$MAYFLOW" "$@"; }}\n'
    subprocess.run(["bash", "-euo", "pipefail", "-c", programs + "".join(blocks)], env=script_variables(), check=True)
    assert command("job", "list").count("nightly.py") == 4


def test_every_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {path}#{anchor}"


def test_the_docstrings_examples_run(client):
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(mayflow.Dataset, module=False, globs={"from_items": mayflow.from_items}):
        runner.run(test)
    failed, attempted = runner.summarize(verbose=False)
    assert failed == 0 and attempted > 10


def test_the_pages_name_every_public_name():
    page = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("python", "batches", "services"))
    methods = [name for kind in (mayflow.Dataset, mayflow.Job) for name in dir(kind) if not name.startswith("_")]
    # What `status` returns is described there.
    assert [name for name in [*mayflow.__all__, *methods] if name not in page] == ["Status"]
