"""Writes docs/python-reference.md from the package's docstrings. A test keeps that page up to date."""

import inspect
import re
import textwrap
from pathlib import Path

import mayflow

PAGE = Path(__file__).parents[2] / "docs/python-reference.md"
INTRO = """# Python reference

Every public name of the package, from its docstrings. [Python](python.md) and [Batches](batches.md) are the guides.
"""
IN_TASKS = ["counter", "Counter", "input_file", "side_file", "secret", "mock_task"]
ARGUMENT = re.compile(r"^    (\w+): (.*(?:\n        .*)*)", re.MULTILINE)


def sections():
    sources = [name for name in mayflow.__all__ if name.startswith(("read_", "from_"))]
    about_sources = inspect.getdoc(inspect.getmodule(mayflow.read_text)).partition("\n\n")[2]
    chosen = {"Sources": (about_sources, sources), "Datasets": ("", ["Dataset", "zip_partitions"])}
    chosen["In a task"] = "", IN_TASKS
    others = [name for name in mayflow.__all__ if not any(name in names for _, names in chosen.values())]
    return chosen | {"Clients and jobs": ("", others)}


def signature(name, function):
    """Without its types, which the package gives to an editor."""
    parameters = inspect.signature(function).parameters.values()
    bare = [it.replace(annotation=it.empty) for it in parameters if it.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def paragraph(text):
    if text.startswith(">>>"):
        return f"```pycon\n{text}\n```"
    if text.startswith("    "):
        return f"```python\n{textwrap.dedent(text)}\n```"
    if not text.startswith(("Args:", "Attributes:", "Raises:")):
        return text
    lead = "Raises " if text.startswith("Raises:") else ""
    return "\n".join(f"- {lead}`{name}`: {' '.join(said.split())}" for name, said in ARGUMENT.findall(text))


def entry(level, name, thing, call):
    assert thing.__doc__, f"{name} has no docstring"
    shown = [f"`{call}`"] if call else []
    return [f"{'#' * level} {name}", *shown, *map(paragraph, inspect.getdoc(thing).split("\n\n"))]


def entries(name):
    thing = getattr(mayflow, name)
    is_made_by_users = not inspect.isclass(thing) or thing is mayflow.Client
    yield from entry(3, name, thing, is_made_by_users and signature(f"mayflow.{name}", thing))
    owners = [it for it in getattr(thing, "__mro__", ()) if it.__module__.startswith("mayflow")]
    for member, value in (pair for owner in owners for pair in vars(owner).items() if pair[0][0] != "_"):
        call = inspect.isfunction(value) and signature(member, value)
        yield from entry(4, f"{name}.{member}", value, call)


def page():
    parts = [INTRO.strip()]
    for title, (about, names) in sections().items():
        parts += filter(None, [f"## {title}", about, *(part for name in names for part in entries(name))])
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
