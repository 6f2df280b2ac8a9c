"""What `schema` and `show` give, as text and, in a notebook, as HTML."""

import html
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from . import _actions, _progress
from ._batching import as_batches
from ._plan import Narrow, Node
from ._task import batches, operators, rows, shapes
from ._task.operators import Operator

SPLITS_LOOKED_AT = 16
ROWS_OF_EACH_SPLIT = 20_000
# A function of the user's may be slow, or be billed.
ROWS_THROUGH_FUNCTIONS = 100
WIDEST_CELL = 60
ITEM = "item"


class Columns(dict[str, str]):
    """What `Dataset.schema` returns: a dict of each column's type, as text. Shown, it says what was read."""

    __module__ = "mayflow"
    _note = ""

    def __repr__(self) -> str:
        return _as_text(*self._table())

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        return _as_html(*self._table())

    def _table(self) -> tuple[list[str], list[list[str]], str]:
        return ["column", "type"], [[name, kind] for name, kind in self.items()], self._note


def schema(node: Node, whole: bool) -> Columns:
    is_costly = _calls_user(node)
    is_typed = node.fits_batches
    limit = None if whole else ROWS_THROUGH_FUNCTIONS if is_costly else 1 if is_typed else ROWS_OF_EACH_SPLIT
    if limit is not None:
        limiter = batches.limited if node.has_batches else operators.limited
        node = Narrow(node, Operator(limiter, (limit,), is_per_item=False), traits=node.traits)
    summary = Operator(shapes.of_batches if is_typed else shapes.of_items, (), is_per_item=False)
    node = Narrow(as_batches(node) if is_typed else node, summary)
    splits = None if whole else 1 if is_costly else SPLITS_LOOKED_AT
    found, read = _actions.first_items("schema", node, splits, lambda found: any(count for _, count in found))
    shape = shapes.Shape()
    for each, _ in found:
        shape.join(each)
    kinds = shape.fields or {} if shape.has_only_fields() else {ITEM: shape}
    columns = Columns({name: str(kind) for name, kind in kinds.items()})
    counts = [count for _, count in found]
    if not read.has_more and (limit is None or max(counts, default=0) < limit):
        columns._note = f"From all {sum(counts):,} rows."
    elif is_typed and not is_costly:
        cost = "Only the files' footers, and a few rows, were read." if read.is_partial else read
        columns._note = f"From the types that the data declares. {cost}"
    else:
        doubt = "Later rows may differ: schema(whole=True) reads them all."
        columns._note = f"From {sum(counts):,} of the first rows. {read} {doubt}"
    return columns


def show(node: Node, count: int) -> None:
    # One more shows whether there are more.
    items, read = _actions.take("show", node, count + 1)
    note = f"The first {count:,} rows. {read}" if len(items) > count else _all(len(items))
    named = [rows.as_named(item) for item in items[:count]]
    if all(isinstance(row, dict) for row in named):
        names = list({name: None for row in named for name in row})
        header, cells = list(map(str, names)), [[_cell(row, name) for name in names] for row in named]
    else:
        header, cells = [ITEM], [[_cell({ITEM: item}, ITEM)] for item in items[:count]]
    text = _as_text(header, cells, note)
    if _progress.is_in_notebook():
        _progress.display({"text/plain": text, "text/html": _as_html(header, cells, note)})
    else:
        print(text)


def _all(count: int) -> str:
    return {0: "There are no rows.", 1: "That is the only row."}.get(count, f"Those are all {count:,} rows.")


def _calls_user(node: Node) -> bool:
    """Whether the tasks that give its items run a function of the user's, as far as its own line of operators shows."""
    while isinstance(node, Narrow):
        if node.calls_user and node.operator.apply not in operators.OF_SOURCES:
            return True
        node = node.parent
    return False


def _cell(row: Mapping[Any, Any], name: Any) -> str:
    """Text has quotes, since `'7'` and `7` are different keys."""
    if name not in row:
        return ""
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = shortener.maxlong = WIDEST_CELL
    is_plain = isinstance(row[name], str | bytes | dict | list | tuple | set | int)
    text = shortener.repr(row[name]) if is_plain else str(row[name])
    return text if len(text) <= WIDEST_CELL else text[: WIDEST_CELL - 3] + "..."


def _as_text(header: list[str], cells: Sequence[Sequence[str]], note: str) -> str:
    table = [[_progress.printable(cell) for cell in row] for row in (header, *cells)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * min(width, WIDEST_CELL) for width in widths])
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    return "\n".join([*filter(None, lines), note])


def _as_html(header: list[str], cells: Sequence[Sequence[str]], note: str) -> str:
    def line(tag: str, row: Sequence[str]) -> str:
        return "<tr>" + "".join(f'<{tag} style="text-align: left">{html.escape(it)}</{tag}>' for it in row) + "</tr>"

    # A notebook would take text between two dollar signs for a formula.
    start = '<table class="tex2jax_ignore mathjax_ignore">'
    body = "".join(line("td", row) for row in cells)
    return f"{start}<thead>{line('th', header)}</thead><tbody>{body}</tbody></table><p>{html.escape(note)}</p>"
