"""The `aws` command."""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from .._errors import Error


class Refused(Error):
    """A call failed. Its text has the code that AWS gave."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def call(*arguments: str) -> Any:
    """Returns the answer, if there is one."""
    if shutil.which("aws") is None:
        raise Error("this needs the `aws` command. Install it, and sign in with `aws login`")
    done = subprocess.run(["aws", *arguments, "--output", "json"], capture_output=True, text=True)
    if done.returncode != 0:
        raise Refused(f"`aws {arguments[0]} {arguments[1]}` failed: {done.stderr.strip()}")
    return json.loads(done.stdout or "{}")


def call_unless(words: str, *arguments: str) -> Any:
    """Returns None if it is refused with those words."""
    try:
        return call(*arguments)
    except Refused as refusal:
        if words not in str(refusal):
            raise
        return None


@contextlib.contextmanager
def file_of(content: bytes) -> Iterator[str]:
    """The path of a file that only this user can read. Arguments show to every user."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        yield file.name
