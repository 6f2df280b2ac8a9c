"""The README's chart. Each section notes its headline figures, and the section `chart` draws the latest."""

import json
from pathlib import Path

from work import BENCH

FIGURES = BENCH / "headlines.json"
CHART = Path(__file__).parents[2] / "docs/speed.svg"
GROUPS = {
    "tables": "The same functions on batches, beside Daft",
    "python": "The same functions on rows, beside PySpark's RDDs",
    "formats": "A job in Rust, beside DuckDB's SQL",
}
WIDTH, LABELS, LEVEL, ROW = 760, 250, 300, 22


def note(section: str, job: str, ours: float, theirs: float) -> None:
    figures = json.loads(FIGURES.read_text()) if FIGURES.exists() else {}
    figures.setdefault(section, {})[job] = ours, theirs
    FIGURES.write_text(json.dumps(figures))


def chart(_: int) -> None:
    figures = json.loads(FIGURES.read_text()) if FIGURES.exists() else {}
    assert figures.keys() == GROUPS.keys(), f"run the sections {', '.join(GROUPS)} first"
    top = 28
    shapes = [_text(12, top, "Mayflow's wall time over the other engine's, on two cores. Shorter is better.", "bold")]
    for section, title in GROUPS.items():
        top += ROW + 10
        shapes.append(_text(12, top, title, "bold"))
        for job, (ours, theirs) in figures[section].items():
            top += ROW
            length = min(round(LEVEL * ours / theirs), WIDTH - LABELS - 150)
            shapes += [
                _text(24, top, job),
                f'<rect x="{LABELS}" y="{top - 12}" width="{LEVEL}" height="15" fill="#dde1e8"/>',
                f'<rect x="{LABELS}" y="{top - 9}" width="{length}" height="9" fill="#2563c9"/>',
                _text(LABELS + max(length, LEVEL) + 8, top, f"{ours / theirs:.2f}: {ours:.2f} s for {theirs:.2f} s"),
            ]
    size = f'width="{WIDTH}" height="{top + 18}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1b2230">'
    CHART.write_text("\n".join([start, f'<rect {size} fill="#fff"/>', *shapes, "</svg>\n"]))


def _text(left: int, top: int, text: str, weight: str = "normal") -> str:
    return f'<text x="{left}" y="{top}" font-weight="{weight}">{text}</text>'
