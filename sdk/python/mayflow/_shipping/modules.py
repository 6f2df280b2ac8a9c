"""The user's own modules: those that the functions refer to and that no installer put there, and what they import."""

import ast
import glob
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from .._errors import Error

MAX_BYTES = 256 << 20
NEVER_SHIPPED = {"", "__main__", "mayflow", "cloudpickle"}


def own_files(referred: Iterable[str], named: Iterable[str]) -> dict[str, Path]:
    """Each file to ship, by its name in the archive. Modules that are `named` are shipped wherever they are."""
    files: dict[str, Path] = {}
    always = {name.partition(".")[0] for name in named}
    pending = {*referred, *always}
    seen: set[str] = set()
    while pending:
        name = pending.pop()
        seen.add(name)
        places = _places(name)
        if name in always and not places:
            raise Error(f"`modules` names {name!r}, which cannot be imported. Check its name")
        for place in places:
            if name in always or not _is_installed(place):
                found = dict(_files_of(name, place))
                files |= found
                pending |= {each for file in found.values() for each in _imports(file, file.stat().st_mtime_ns)} - seen
    _check_size(files)
    return dict(sorted(files.items()))


def installed() -> dict[str, list[str]]:
    """The packages in each folder that the script imports from. Their versions decide what a rerun may reuse."""
    folders = [os.path.abspath(folder) for folder in sys.path if os.path.isdir(folder)]
    found = {folder: sorted(glob.glob("*.dist-info", root_dir=folder)) for folder in folders}
    return {folder: packages for folder, packages in found.items() if packages}


def _places(name: str) -> list[Path]:
    """A module's file, or a package's folders."""
    if name in NEVER_SHIPPED:
        return []
    spec = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else importlib.util.find_spec(name)
    if spec is None:
        return []
    places = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
    if name not in sys.stdlib_module_names:
        return [Path(place) for place in places if os.path.exists(place)]
    for place in map(Path, places):
        if Path(os.__file__).parent not in place.parents and place.suffix != ".so" and not _is_installed(place):
            raise Error(f"{place} has the name of a standard module, which the workers would use instead. Rename it")
    return []


def _is_installed(place: Path) -> bool:
    return "site-packages" in place.parts or "dist-packages" in place.parts or any(place.parent.glob("*.dist-info"))


def _files_of(name: str, place: Path) -> Iterator[tuple[str, Path]]:
    if place.is_file():
        yield name + "".join(place.suffixes), place
        return
    # Any folder can be imported, so one that is no package may be full of data.
    has_data = (place / "__init__.py").exists()
    for folder, folders, files in os.walk(place, followlinks=True):
        is_venv = os.path.exists(os.path.join(folder, "pyvenv.cfg"))
        folders[:] = [each for each in folders if not (is_venv or each.startswith(".") or each == "__pycache__")]
        for file in (Path(folder, each) for each in files if not each.startswith(".")):
            if (has_data or file.suffix == ".py") and file.is_file():
                yield f"{name}/{file.relative_to(place).as_posix()}", file


@lru_cache(maxsize=4096)
def _imports(file: Path, _changed: int) -> frozenset[str]:
    """The top-level modules that it names, inside functions too."""
    if file.suffix != ".py":
        return frozenset()
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):
        # Nothing can import it either, and whatever tries will say so.
        return frozenset()
    plain = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    sources = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and node.level == 0]
    return frozenset(name.partition(".")[0] for name in plain + sources)


def _check_size(files: dict[str, Path]) -> None:
    sizes = {file: file.stat().st_size for file in files.values()}
    if sum(sizes.values()) > MAX_BYTES:
        raise Error(
            f"your modules and the files in their folders pass the limit of {MAX_BYTES >> 20} MiB. "
            f"Move large files out, such as {max(sizes, key=sizes.__getitem__)}"
        )
