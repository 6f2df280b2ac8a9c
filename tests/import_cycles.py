"""Fails if the top-level modules of a crate import each other, directly or through others."""

import graphlib
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def first_names(code: str, start: int) -> list[str]:
    """The first name of each path in the `use` tree that starts there."""
    if code[start] != "{":
        return re.findall(r"^\w+", code[start : start + 100])
    depth, outermost = 0, ""
    for letter in code[start:]:
        depth += (letter == "{") - (letter == "}")
        if depth == 0:
            break
        outermost += letter if depth == 1 else ""
    return re.findall(r"[{,]\s*(\w+)", outermost)


def without_tests(file: Path) -> str:
    return re.sub(r"//.*", "", file.read_text().split("#[cfg(test)]\nmod tests {")[0])


def imports(root: Path) -> dict[str, set[str]]:
    code = without_tests(root)
    modules = re.findall(r"\bmod (\w+);", code)
    # A name that the root passes on stands for the module that has it.
    homes = {module: module for module in modules}
    for module, names in re.findall(r"\buse (\w+)::([^;]+);", code):
        homes |= {name: module for name in re.findall(r"\w+", names) if module in modules and name not in homes}
    graph: dict[str, set[str]] = {module: set() for module in modules}
    for module in modules:
        for file in [*root.parent.glob(f"{module}.rs"), *root.parent.glob(f"{module}/**/*.rs")]:
            code = without_tests(file)
            names = [name for found in re.finditer(r"\bcrate::", code) for name in first_names(code, found.end())]
            graph[module] |= {homes[name] for name in names if name in homes} - {module}
    return graph


for root in [*ROOT.glob("*/src/lib.rs"), *ROOT.glob("*/src/main.rs")]:
    try:
        graphlib.TopologicalSorter(imports(root)).prepare()
    except graphlib.CycleError as error:
        sys.exit(f"{root.relative_to(ROOT)}: {' imports '.join(reversed(error.args[1]))}")
