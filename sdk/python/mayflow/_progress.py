"""Showing how far a job is: as a line in a terminal, as a bar in a notebook, and elsewhere only why it waits."""

import shutil
import sys
import time
from typing import Any

BAR_WIDTH = 24
# A job that ends sooner shows nothing.
QUIET_SECONDS = 0.5
# How long a job may wait before a log says why.
NOTICE_SECONDS = 5


class Progress:
    """It shows nothing."""

    def __init__(self) -> None:
        self._started = time.monotonic()

    def show(self, fraction: float, text: str, trouble: str | None) -> None:
        pass

    def clear(self) -> None:
        pass

    def finish(self, text: str) -> None:
        self.clear()

    def _seconds(self) -> float:
        return time.monotonic() - self._started

    def _line(self, fraction: float, text: str, trouble: str | None) -> str:
        return f"{fraction:4.0%} {self._seconds():.0f} s, {trouble or text}"


class InLog(Progress):
    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def show(self, fraction: float, text: str, trouble: str | None) -> None:
        if trouble and trouble not in self._said and self._seconds() > NOTICE_SECONDS:
            self._said.add(trouble)
            say(f"{text}: {trouble}")


class InTerminal(Progress):
    def __init__(self) -> None:
        super().__init__()
        self._is_shown = False

    def show(self, fraction: float, text: str, trouble: str | None) -> None:
        if self._seconds() > QUIET_SECONDS:
            line = f"[{'=' * round(fraction * BAR_WIDTH):{BAR_WIDTH}}] {self._line(fraction, text, trouble)}"
            self._write(printable(line)[: shutil.get_terminal_size().columns - 1])

    def clear(self) -> None:
        if self._is_shown:
            self._write("")

    def _write(self, line: str) -> None:
        self._is_shown = bool(line)
        print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)


class InNotebook(Progress):
    def __init__(self) -> None:
        super().__init__()
        self._handle: Any = None

    def show(self, fraction: float, text: str, trouble: str | None) -> None:
        if self._seconds() > QUIET_SECONDS:
            line = self._line(fraction, text, trouble)
            self._display(line, bar=f'<progress value="{fraction:.3f}"></progress> ')

    def finish(self, text: str) -> None:
        if self._handle is not None:
            self._display(f"{text} after {self._seconds():.1f} s")

    def _display(self, text: str, bar: str = "") -> None:
        import html

        content = {"text/plain": text, "text/html": bar + html.escape(text)}
        if self._handle is None:
            self._handle = display(content, display_id=True)
        else:
            self._handle.update(content, raw=True)


def start(is_wanted: bool) -> Progress:
    if not is_wanted or sys.stderr is None:
        return Progress()
    if is_in_notebook():
        return InNotebook()
    return InTerminal() if sys.stderr.isatty() else InLog()


def is_in_notebook() -> bool:
    return "IPython.display" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def display(content: dict[str, str], **options: object) -> Any:
    return sys.modules["IPython.display"].display(content, raw=True, **options)


def say(line: str) -> None:
    print(printable(line), file=sys.stderr)


def printable(text: str) -> str:
    """Text from a job must not drive the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
