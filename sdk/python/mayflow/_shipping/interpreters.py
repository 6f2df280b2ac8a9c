"""The workers' Pythons, and the one that a job asks for."""

import os
import sys
from typing import NamedTuple

from .._errors import Error

VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
# The versions of glibc 2 that most wheels are built for.
WHEEL_GLIBCS = (34, 28, 17)
# Ends the platform of a build that has no GIL. Its wheels are its own, though its bytecode is not.
FREE_THREADED = "-free-threaded"
OWN_BUILD = FREE_THREADED if "t" in sys.abiflags else ""


class Python(NamedTuple):
    version: str
    # Such as linux-x86_64.
    platform: str | None = None
    # The minor version of glibc 2, or 0 for any other C library.
    glibc: int = 0

    def uv_platform(self) -> str:
        system, _, machine = (self.platform or "").removesuffix(FREE_THREADED).partition("-")
        if system == "darwin":
            return f"{machine}-apple-darwin"
        return f"{machine}-manylinux_2_{self.glibc}" if self.glibc else f"{machine}-unknown-linux-musl"

    def check_build(self) -> None:
        """uv takes the kind of its wheels from the interpreter that it is given."""
        if (self.platform or "").endswith(FREE_THREADED) != bool(OWN_BUILD):
            ours, theirs = ("a free-threaded", "an ordinary") if OWN_BUILD else ("an ordinary", "a free-threaded")
            raise Error(
                f"this script runs on {ours} build of Python, whose packages do not load on the workers' build. "
                f"Run it with {theirs} one, as by `uv run --python {VERSION}{'+gil' if OWN_BUILD else 't'}`"
            )

    def for_wheels(self) -> "Python":
        """What a job asks for if it brings wheels for this."""
        return self._replace(glibc=next((glibc for glibc in WHEEL_GLIBCS if glibc <= self.glibc), 0))


def local() -> Python:
    try:
        glibc = int((os.confstr("CS_GNU_LIBC_VERSION") or "").split(".")[1])
    except (OSError, ValueError, IndexError):
        glibc = 0
    return Python(VERSION, f"{sys.platform}-{os.uname().machine.replace('arm64', 'aarch64')}{OWN_BUILD}", glibc)


def choose(of_workers: list[Python] | None, platform: str | None) -> Python:
    """The workers' Python that has the client's version. With no worker to ask, it is taken to be the most usual."""
    if of_workers is None:
        return Python(VERSION, platform or "linux-x86_64", 28)
    fitting = [python for python in of_workers if python.version == VERSION and platform in (None, python.platform)]
    if not fitting:
        raise Error(_advice(of_workers, platform))
    platforms = [python.platform or "" for python in fitting]
    commonest = max(sorted(platforms), key=platforms.count)
    return min(python for python in fitting if python.platform == commonest)


def _advice(of_workers: list[Python], platform: str | None) -> str:
    wanted = f"Python {VERSION} on {platform}" if platform else f"Python {VERSION}"
    ways = f"deploy with PythonVersion={VERSION}, or start a worker that has python{VERSION} on its PATH"
    if not of_workers:
        return f"this script needs {wanted}, and no worker has any Python. To give them one, {ways}"
    known = ", ".join(sorted({f"{python.version} on {python.platform}" for python in of_workers}))
    return (
        f"this script needs {wanted}, but the workers have only {known}. "
        f"Run it with their version, as by `uv run --python {max(of_workers).version}`. Or {ways}"
    )
