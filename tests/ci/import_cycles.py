"""Fails if the top-level modules of a crate import each other, directly or through others."""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[2]
# In these crates, no two files may import each other.
BY_FILE = ["engine", "formats"]

USE = re.compile(r"^ *(pub\S* |pub\(in \S+ )?use ([^;]+);", re.MULTILINE)

# The names that lead from a crate's root to a module, or to an item.
Names = tuple[str, ...]


def without_tests(file: Path) -> str:
    return re.sub(r"//.*", "", file.read_text().split("#[cfg(test)]\nmod tests {")[0])


def flatten(tree: str) -> Iterator[Names]:
    """Each path in a `use` tree."""
    prefixes: list[Names] = [()]
    path: Names = ()
    for token in re.findall(r"\w+|[{},]", re.sub(r" as \w+", "", tree) + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + path)
        elif token in "},":
            if path:
                yield prefixes[-1] + path
            if token == "}":
                prefixes.pop()
        path = () if token in "{}," else (*path, token)


class Crate:
    def __init__(self, root: Path) -> None:
        self.code: dict[Names, str] = {(): without_tests(root)}
        for file in sorted(root.parent.rglob("*.rs")):
            if file != root and not file.stem.endswith("tests"):
                names = file.relative_to(root.parent).with_suffix("").parts
                self.code[names[:-1] if file.stem == "mod" else names] = without_tests(file)

    def home(self, module: Names, path: Names) -> Names:
        """The module that defines what `module` calls `path`. For another crate's item, `module` itself."""
        if not path:
            return module
        name, rest = path[0], path[1:]
        known = {"crate": (), "super": module[:-1], "self": module}.get(name, (*module, name))
        if known in self.code:
            return self.home(known, rest)
        # A name that a module passes on stands for the module that has it.
        for _, tree in USE.findall(self.code[module]):
            for passed in flatten(tree):
                if passed[-1] == name != passed[0]:
                    return self.home(module, passed + rest)
        return module

    def imports(self, module: Names) -> set[Names]:
        """The modules whose items it uses. To declare a module, or to pass an item on, is no use."""
        code = re.sub(r"pub\(in \S+|\bmod \w+;", "", USE.sub("", self.code[module]))
        paths = [tuple(path.split("::")) for path in set(re.findall(r"(?<![\w.:])\w+(?:::\w+)+", code))]
        words = set(re.findall(r"\w+", code))
        for is_public, tree in USE.findall(self.code[module]):
            paths += [path for path in flatten(tree) if path[-1] in words or not is_public]
        # An imported module counts through the items that are then named in it.
        homes = [(path, self.home(module, path)) for path in paths]
        return {home for path, home in homes if path[-1] != "self" and home[-1:] != path[-1:]} - {module}


def check(root: Path) -> None:
    crate = Crate(root)
    files = {module: crate.imports(module) for module in crate.code if module}
    tops: dict[Names, set[Names]] = {}
    for module, imported in files.items():
        tops.setdefault(module[:1], set()).update({other[:1] for other in imported} - {module[:1]})
    for graph in [tops, files] if root.parent.parent.name in BY_FILE else [tops]:
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            circle = " imports ".join("::".join(module) for module in reversed(error.args[1]))
            sys.exit(f"{root.relative_to(ROOT)}: {circle}")


if __name__ == "__main__":
    for root in [*ROOT.glob("*/src/lib.rs"), *ROOT.glob("*/src/main.rs")]:
        check(root)
