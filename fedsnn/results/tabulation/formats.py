"""A table as Markdown, LaTeX, CSV or HTML. In each, the user's names stay text."""

import re
from collections.abc import Sequence
from html import escape
from itertools import groupby
from typing import Any

from fedsnn.results.rows import csv_text, value_text
from fedsnn.results.tabulation.layout import Cell, Column, TableLayout
from fedsnn.results.tabulation.measures import Combination, OutOf

LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # which the line break before them would take for its own
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "–": "--", "ε": r"$\varepsilon$"}
    | {"≤": r"$\leq$", "µ": r"$\mu$"}
    | {"-": "{-}", "`": r"\textasciigrave{}"}  # no ligatures
)


def markdown(layout: TableLayout) -> str:
    """A Markdown table, with its notes below it."""

    def text(cell: Cell) -> str:
        escaped = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(cell.text))
        escaped = re.sub(r"<(?!\d)", "&lt;", re.sub(r"&(?=[#\w])", "&amp;", escaped))
        return f"**{escaped}**" if cell.best else escaped

    titles = [Cell(f"{above}: {title}" if above else title) for above, title in layout.headings]
    notes = layout.notes
    if layout.has_one_measure:  # Markdown has no heading that spans columns
        titles = [Cell(title) for _, title in layout.headings]
        notes = [f"{max(above for above, _ in layout.headings)}.", *notes]
    head, *body = ([text(cell) for cell in row] for row in [titles, *layout.body])
    widths = [max(3, *map(len, column)) for column in zip(head, *body, strict=True)]
    down = len(layout.keys.down)
    rule = ["-" * width if place < down else "-" * (width - 1) + ":" for place, width in enumerate(widths)]

    def line(cells: Sequence[str]) -> str:
        padded = [
            cell.ljust(widths[at]) if at < down else cell.rjust(widths[at]) for at, cell in enumerate(cells)
        ]
        return f"| {' | '.join(padded)} |"

    return "\n".join([*map(line, [head, rule, *body]), "", text(Cell(" ".join(notes)))]) + "\n"


def latex(layout: TableLayout) -> str:
    """A `tabular` for booktabs, with its notes as comments."""

    def line(cells: Sequence[Cell], numbers_from: int | None = None) -> str:
        texts = [_one_line(cell.text).translate(LATEX) for cell in cells]
        if numbers_from is not None:
            texts[numbers_from:] = [text.replace("{-}", "$-$") for text in texts[numbers_from:]]
        return (
            " & ".join(
                rf"\textbf{{{text}}}" if cell.best else text for cell, text in zip(cells, texts, strict=True)
            )
            + r" \\"
        )

    down = len(layout.keys.down)
    lines = [r"% Needs \usepackage{booktabs}.", *(f"% {_one_line(note)}" for note in layout.notes)]
    lines += [rf"\begin{{tabular}}{{{'l' * down}{'r' * len(layout.columns)}}}", r"\toprule"]
    if layout.keys.across:
        spans, rules, first = [], [], 1
        for above, width in _spans(layout):
            spans.append(rf"\multicolumn{{{width}}}{{c}}{{{_one_line(above).translate(LATEX)}}}")
            if above:
                rules.append(rf"\cmidrule(lr){{{first}-{first + width - 1}}}")
            first += width
        lines += [" & ".join(spans) + r" \\", " ".join(rules)]
    lines += [line([Cell(title) for _, title in layout.headings]), r"\midrule"]
    lines += [*(line(row, down) for row in layout.body), r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def csv(layout: TableLayout) -> str:
    """CSV with the numbers themselves: unrounded, with accuracies from 0 to 1 and traffic in bytes."""
    rows = []
    for index, settings in enumerate(layout.settings.values()):
        row = {key: _plain(settings[key]) for key in layout.keys.down}
        for column in layout.columns:
            prefix = "" if column.under is None else f"{layout.keys.across}={column.under} "
            row |= {prefix + name: number for name, number in _numbers(column, column.places[index]).items()}
        rows.append(row)
    return csv_text(rows).replace("\r\n", "\n")


def html(layout: TableLayout) -> str:
    """An HTML table. It cannot have a setting across."""
    down = len(layout.keys.down)

    def line(tag: str, cells: Sequence[Cell]) -> str:
        parts = []
        for place, cell in enumerate(cells):
            text = f"<strong>{escape(cell.text)}</strong>" if cell.best else escape(cell.text)
            parts.append(
                f"<{tag}>{text}</{tag}>" if place < down else f'<{tag} class="number">{text}</{tag}>'
            )
        return f"<tr>{''.join(parts)}</tr>"

    lines = [
        line("th", [Cell(title) for _, title in layout.headings]),
        *(line("td", row) for row in layout.body),
    ]
    return "\n".join(['<div class="table"><table>', *lines, "</table></div>"])


def _spans(layout: TableLayout) -> list[tuple[str, int]]:
    return [(above, len(list(own))) for above, own in groupby(above for above, _ in layout.headings)]


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", " ", text)


def _plain(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return None if value_text(value) == "null" and not isinstance(value, str) else value


def _numbers(column: Column, place: Combination) -> dict[str, Any]:
    measure, cell = column.measure, column.measure.cells.get(place)
    if measure.kind in ("count", "p"):
        return {measure.name: cell and (cell.some if isinstance(cell, OutOf) else cell.mean)}
    assert not isinstance(cell, OutOf)
    mean, spread, is_bound, meaning = cell or (None, None, None, None)
    if measure.kind == "largest":
        return {measure.name: mean, f"{measure.name}_meaning": meaning}
    kind = "ci95" if measure.kind == "difference" else measure.kind
    bound = {f"{measure.name}_is_bound": is_bound} if measure.name.endswith("_to_target") else {}
    return {measure.name: mean, f"{measure.name}_{kind}": spread} | bound


FORMATS = {"markdown": markdown, "latex": latex, "csv": csv}
