"""The running script: its variables, the dependencies in its PEP 723 block, and what it assigns to."""

import ast
import os
import re
import sys
import time
from functools import lru_cache
from pathlib import Path

from .._errors import Error

BLOCK = re.compile(r"^# /// script[ \t]*\n((?:#(?: .*)?\n)*?)# ///[ \t]*$", re.MULTILINE)


def path() -> Path | None:
    """None in a notebook or at a prompt."""
    file = getattr(sys.modules.get("__main__"), "__file__", None)
    return Path(file) if file and Path(file).is_file() else None


def run_id() -> str:
    """What this process's jobs share: when it submitted the first, in seconds since 1970, and a random number."""
    return _run_id(os.getpid())


@lru_cache(maxsize=1)
def _run_id(_process: int) -> str:
    return f"{int(time.time())}-{os.urandom(4).hex()}"


def first_variables() -> dict[str, str] | None:
    """Those that this process was started with, if the system tells."""
    file = Path("/proc/self/environ")
    if not os.access(file, os.R_OK):
        return None
    pairs = (os.fsdecode(entry).partition("=") for entry in file.read_bytes().split(b"\0"))
    return {name: value for name, _, value in pairs if name}


def dependencies() -> list[str]:
    script = path()
    block = script and BLOCK.search(script.read_text(encoding="utf-8-sig", errors="replace"))
    if not block:
        return []
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        listed = tomllib.loads("\n".join(line[2:] for line in block[1].splitlines())).get("dependencies", [])
    except tomllib.TOMLDecodeError as error:
        raise Error(f"the `# /// script` block of {script} is not valid TOML: {error}") from None
    if not isinstance(listed, list) or not all(isinstance(each, str) for each in listed):
        raise Error(f'the `dependencies` of {script} must be a list, such as ["numpy"]')
    return listed


def assigned_attributes() -> list[tuple[str, ...]]:
    """Each target such as `a.b.c`, in the script or in the cells that a notebook has run."""
    script = path()
    cells = [script.read_bytes()] if script else getattr(sys.modules.get("__main__"), "_ih", [])
    return [target for cell in cells for target in _targets(cell)]


@lru_cache(maxsize=4096)
def _targets(source: str | bytes) -> list[tuple[str, ...]]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        # It never ran.
        return []
    targets = (ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute) and type(node.ctx) is ast.Store)
    return [names for text in targets if all(map(str.isidentifier, names := tuple(text.split("."))))]
