"""The examples in the docs and in the docstrings run."""

import doctest
import gzip
import re
import subprocess
import sys

import pytest
import reference
from conftest import ROOT, command, run_script, script_variables, write

import mayflow


def python_of(page):
    examples = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    assert examples
    return "\n".join(examples)


@pytest.mark.parametrize("page", ["python", "batches", "guarantees", "outputs", "tables"])
def test_the_examples_of_a_page_run_as_one_script(page):
    run_script(python_of(f"docs/{page}.md"))


def test_the_readmes_job_takes_each_file_once_and_sets_a_broken_line_aside(client):
    write("logs/a.jsonl", '{"user": "ada", "time": 5000}\n{"user": "ada", "ti\n{"user": "ada", "time": 0}\n')
    run_script(python_of("README.md"))
    write("logs/b.jsonl.gz", gzip.compress(b'{"user": "bob", "time": 7}\n{"user": "cy", "time": null}\n'))
    run_script(python_of("README.md"))
    rows = mayflow.read_delta("visits").sort_by(lambda row: row["user"]).collect()
    assert rows == [{"user": "ada", "visits": 2}, {"user": "bob", "visits": 1}]


def test_the_tutorial_runs_on_this_machine(folder):
    blocks = re.findall(r"^```sh test\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL | re.MULTILINE)
    programs = f'python() {{ "{sys.executable}" "$@"; }}; mayflow() {{ "$MAYFLOW" "$@"; }}\n'
    subprocess.run(["bash", "-euo", "pipefail", "-c", programs + "".join(blocks)], env=script_variables(), check=True)
    assert command("job", "list").count("nightly.py") == 4


def test_every_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "tests/README.md"]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {path}#{anchor}"


def test_the_docstrings_examples_run(client):
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(mayflow.Dataset, module=False, globs={"from_items": mayflow.from_items}):
        runner.run(test)
    failed, attempted = runner.summarize(verbose=False)
    assert failed == 0 and attempted > 10


def test_the_reference_is_what_the_docstrings_say():
    assert reference.PAGE.read_text() == reference.page(), "run tests/python/reference.py"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"](docs/{page.name}) |" not in readme] == []
