"""The packages that a job needs, as an archive of wheels for the workers' platform."""

import compileall
import importlib.metadata
import py_compile
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from .._errors import Error
from . import archives
from .interpreters import Python

LINES_OF_REFUSAL = 12
OLD_LAMBDA = (
    " Lambda's Python 3.10 and 3.11 have too old a C library for current numpy, pandas and pyarrow."
    " Python 3.12 cures that: use it here, and deploy with PythonVersion=3.12."
)


class Requirements:
    def __init__(self, texts: Iterable[str]) -> None:
        self._wheels: list[Path] = []
        self._named: list[Requirement] = []
        for text in texts:
            if text.endswith(".whl") and "://" not in text:
                self._wheels.append(_find_wheel(text))
            # A script that `uv run` starts lists this package too, which travels by itself.
            elif canonicalize_name((requirement := _parse(text)).name) != "mayflow":
                self._named.append(requirement)

    def __bool__(self) -> bool:
        return bool(self._wheels or self._named)

    def are_installed(self) -> bool:
        return not self._wheels and all(_installed_version(each) and not each.extras for each in self._named)

    def archive(self, python: Python, fallback: Path) -> Path:
        python.check_build()
        # The version that the script itself uses, so that what it pickles loads there.
        pins = [f"{each.name}=={version}" for each in self._named if (version := _installed_version(each))]
        wanted = sorted([*map(str, self._named), *pins])
        key = archives.digest([repr((python, wanted)).encode(), *(wheel.read_bytes() for wheel in self._wheels)])

        def make(path: Path) -> None:
            folder = path.parent / "packages"
            _install([*wanted, *map(str, self._wheels)], python, folder)
            # Otherwise each worker would compile them for each job. What does not compile cannot be imported either.
            unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
            compileall.compile_dir(folder, quiet=2, invalidation_mode=unchecked, stripdir=str(folder))
            files = sorted(file for file in folder.rglob("*") if file.is_file())
            archives.write_zip(path, ((file.relative_to(folder).as_posix(), file.read_bytes()) for file in files))

        return archives.cached(f"packages-{key}.zip", make, fallback)


def _parse(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement:
        raise Error(f"{text!r} is no requirement. Write it as `name`, `name>=1.2`, or the path of a wheel") from None


def _find_wheel(text: str) -> Path:
    if not Path(text).is_file():
        raise Error(f"the wheel {text} does not exist. Check its path")
    return Path(text).resolve()


def _installed_version(requirement: Requirement) -> str | None:
    """The version that this Python has, if that meets `requirement` and is one that an index can have."""
    try:
        version = importlib.metadata.version(requirement.name)
    except importlib.metadata.PackageNotFoundError:
        return None
    is_plain = requirement.url is None and requirement.marker is None and "+" not in version
    return version if is_plain and requirement.specifier.contains(version, prereleases=True) else None


def _install(requirements: list[str], python: Python, folder: Path) -> None:
    from uv import find_uv_bin

    command = [find_uv_bin(), "pip", "install", "--quiet", "--python", sys.executable, "--target", str(folder)]
    command += ["--python-platform", python.uv_platform(), "--only-binary", ":all:", "--link-mode", "copy"]
    result = subprocess.run([*command, "--", *requirements], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode != 0:
        said = "\n".join(result.stderr.strip().splitlines()[:LINES_OF_REFUSAL])
        newer = OLD_LAMBDA if python.glibc == 17 else ""
        raise Error(
            f"cannot get wheels of {', '.join(requirements)} for the workers' Python {python.version} on "
            f"{python.uv_platform()}. Check the names. If a package has no such wheel, choose a version that has, "
            f"build one and give its path, or install it in the workers' image.{newer} uv said:\n{said}"
        )
