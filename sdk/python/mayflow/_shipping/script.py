"""The running script, and the dependencies in its PEP 723 block."""

import re
import sys
from pathlib import Path

from .._errors import Error

BLOCK = re.compile(r"^# /// script[ \t]*\n((?:#(?: .*)?\n)*?)# ///[ \t]*$", re.MULTILINE)


def path() -> Path | None:
    """None in a notebook or at a prompt."""
    file = getattr(sys.modules.get("__main__"), "__file__", None)
    return Path(file) if file and Path(file).is_file() else None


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
