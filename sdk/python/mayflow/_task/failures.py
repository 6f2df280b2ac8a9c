"""An exception as a message for the user."""

import os
import sys
import traceback

from .._errors import Error
from . import context, listings

# How the files of the shipped package are named.
OWN_FILES = "<mayflow>"


class NotRecordsFault(Exception):
    """Another attempt may succeed, but no record can be set aside for it."""


class CallFailed(Exception):
    """Its cause is what the last try of a call has raised. Another attempt would repeat all of the task's calls."""


def is_own(file: str) -> bool:
    """Whether code is this package's, or came with it."""
    return file.startswith(_OWN)


_OWN = OWN_FILES, os.path.join(os.path.dirname(os.path.dirname(is_own.__code__.co_filename)), "")


def is_records_fault(error: BaseException) -> bool:
    return not _is_fatal(error) and not isinstance(error, MemoryError | NotRecordsFault)


def _is_fatal(error: BaseException) -> bool:
    """Whether another attempt would fail too."""
    debugger = sys.modules.get("bdb")
    has_quit = debugger is not None and isinstance(error, debugger.BdbQuit)
    return has_quit or isinstance(error, Error | ImportError | CallFailed)


def describe(error: BaseException) -> dict[str, object]:
    return {"message": _message(error), "is_fatal": _is_fatal(error)}


def _message(error: BaseException) -> str:
    if isinstance(error, Error):
        return str(error)
    if isinstance(error, CallFailed):
        return f"{error}\n{_traceback(error.__cause__ or error)}"
    if isinstance(error, ModuleNotFoundError):
        return (
            f"the workers have no module {error.name!r}. Add its package to Client(requirements=[...]) or to the "
            f"script's `# dependencies`. If it is your own, name it in Client(modules=[...])\n{_traceback(error)}"
        )
    is_about_group = isinstance(error, TypeError | AttributeError) and "'Group'" in str(error)
    advice = "\nA group is an iterator. Call `list` on it first" if is_about_group else ""
    return f"your code raised an exception\n{_traceback(error)}{advice}"


def _traceback(error: BaseException) -> str:
    notes = listings.hide_changed()
    summary = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = summary
    while link is not None:
        link.stack[:] = [frame for frame in link.stack if not is_own(frame.filename)]
        link = link.__cause__ or link.__context__
    text = "".join(summary.format()).rstrip()
    for folder in ("modules", "packages"):
        text = text.replace(os.path.join(context.current().side_files, ".mayflow", folder, ""), "")
    return notes + text
