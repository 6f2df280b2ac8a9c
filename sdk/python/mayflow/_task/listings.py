"""The source of functions that came as bytecode. Their file may have changed since, as before a replay."""

import linecache
import warnings
from types import CodeType

from .variables import codes_in

# The code that the attempt's program has brought.
carried: list[CodeType] = []
# Whether each file that has been looked at has changed.
_has_changed: dict[str, bool] = {}


def hide_changed() -> str:
    """Keeps tracebacks and the debugger from showing each file that has changed. Returns a line about each."""
    files = {code.co_filename for code in carried}
    for file in files - _has_changed.keys():
        _has_changed[file] = _differs(file)
        if _has_changed[file]:
            # An entry with no time is never read again.
            linecache.cache[file] = (0, None, [], file)
    changed = sorted(file for file in files if _has_changed[file])
    return "".join(f"{file} has changed since the job was submitted, so its lines are not shown\n" for file in changed)


def _differs(file: str) -> bool:
    source = "".join(linecache.getlines(file))
    # pytest rewrites a function that has an `assert`.
    codes = [it for it in carried if it.co_filename == file and not any("@py" in name for name in _names_in(it))]
    if not source:
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            now = set(codes_in(compile(source, file, "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return True
    return not now.issuperset(codes)


def _names_in(code: CodeType) -> list[str]:
    return [name for inner in codes_in(code) for name in inner.co_names]
