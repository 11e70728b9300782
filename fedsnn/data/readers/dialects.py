"""How a table of text is laid out: its separator, its decimal mark, its header and its first row."""

import csv
import itertools
import re
from dataclasses import dataclass

from fedsnn.errors import DataError

MISSING = (
    "",
    "-",
    "--",
    "?",
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "<NA>",
    "NaN",
    "nan",
    "-nan",
    "null",
    "NULL",
    "None",
)
COMMENT = re.compile(r"%|#(?![A-Z/0]+[!?]|N/A)")  # and no error of a spreadsheet
DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{2,4}(?!\d)|\d\d?:\d\d|\d\d?[- ][A-Za-z]{3,9}[- ]\d\d")
_NUMBER = re.compile(r"[-+]?(?:(?:\d[\d.,]*|[.,]\d+)(?:e[-+]?\d+)?|inf)|#[a-z/0]+[!?]", re.IGNORECASE)
_THOUSANDS = r"[-+]?[1-9]\d{0,2}(?:[.,]\d{3})+"
_WITH_MARK = rf"[-+]?\d*[.,]\d+(?:[eE][-+]?\d+)?|{_THOUSANDS}(?:[.,]\d+)?"
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[/%°²].*|[mµμun]?[sVgT]|sec|seconds|Hz|deg|[hk]?Pa|bpm|units?", re.IGNORECASE
)
_SAMPLE_LINES = 4

Row = tuple[str, ...]


@dataclass(frozen=True)
class Dialect:
    """A table's separator, and what its usual row is like."""

    separator: str | None  # None stands for any white space
    ending: str = ""  # a mark at the end of each row, which parts no cells
    width: int = 0
    values: int = 0  # the cells of a whole row that hold a number or a time
    has_fractions: bool = False

    @classmethod
    def of(cls, lines: list[str]) -> "Dialect":
        """The dialect of a table of numbers, as the lines of its second half show it."""
        later = lines[len(lines) // 2 :]
        sample = later[:: -(-len(later) // _SAMPLE_LINES)]
        sample = [line for line in sample if re.search(r"\d", line) and not COMMENT.match(line)] or later[-1:]
        ends = all(re.fullmatch(r"[^;]*,[^;]*[.,][^;]*; *|[^;]*\.[^;]*,[^;]*; *", line) for line in sample)
        bare = cls(_separator([line.rstrip("; ") for line in sample] if ends else sample), ";" * ends)
        rows = list(map(bare.cells, sample))
        widths = [len(row) for row in rows]
        width = max(widths, key=widths.count)
        values = max(_values(row) for row in rows if len(row) == width)
        return cls(bare.separator, bare.ending, width, values, "." in sample[-1])

    def cells(self, line: str) -> list[str]:
        """The cells of one line."""
        line = line.rstrip(self.ending + " ")
        if self.separator is None:
            return [cell.strip('"') for cell in line.split()]
        cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True), [])
        return [cell.strip() for cell in cells]

    def first_row(self, lines: list[str]) -> int:
        """Where the rows begin: at the first whole one, or at damaged ones above it, which are no titles."""
        first = next((place for place, line in enumerate(lines) if self._is_whole_row(line)), None)
        if first is None:
            return len(lines)
        if self._is_numbered_header(self.cells(lines[first])):
            return first + 1
        while first and self._could_be_a_row(lines[first - 1]):
            first -= 1
        return first

    def _is_whole_row(self, line: str) -> bool:
        cells = self.cells(line)
        return len(cells) == self.width and _values(cells) >= max(self.values, 1) and not COMMENT.match(line)

    def _could_be_a_row(self, line: str) -> bool:
        cells = self.cells(line)
        if COMMENT.match(line) or self._is_numbered_header(cells):
            return False
        known = _values(cells) + sum(cell in MISSING for cell in cells)
        return known == len(cells) or (len(cells) >= self.width and 2 * _values(cells) >= self.values)

    def _is_numbered_header(self, cells: list[str]) -> bool:
        """pandas and MATLAB write the numbers of columns that have no names."""
        numbers = list(itertools.dropwhile(lambda cell: not _values([cell]), cells))
        is_led = len(numbers) < len(cells)
        counts = [list(map(str, range(start, start + len(numbers)))) for start in range(1 + is_led)]
        return len(numbers) > 1 and numbers in counts and (self.has_fractions or cells[0] == "")


def header_of(above: list[str], dialect: Dialect, ends_blank: bool) -> tuple[Row | None, Row | None]:
    """The names in the lines just above the rows, and the units if those have a line of their own."""
    width = dialect.width
    rows = [dialect.cells(line.lstrip("#%")) for line in reversed(above[-2:])]
    rows = [[*row, ""] if ends_blank and len(row) == width - 1 else row for row in rows]
    fitting = itertools.takewhile(lambda row: len(row) >= width and not any(row[width:]), rows)
    candidates = [tuple(row[:width]) for row in fitting]
    if len(candidates) == 2 and _has_names(candidates[1]) and _has_units(*candidates):
        return candidates[1], tuple(unit.strip("-()[]") for unit in candidates[0])
    if candidates and 2 * sum(map(bool, candidates[0])) >= width:
        return candidates[0], None
    if (
        rows
        and len(rows[0]) > 1
        and all(rows[0])
        and dialect.separator
        and abs(len(rows[0]) - width) <= width / 2
    ):
        raise DataError(
            f"its header has {len(rows[0])} names, and its rows have {width} values. "
            "With decimal commas, separate the columns by semicolons."
        )
    return None, None


def decimal_mark(lines: list[str], numbers: list[int], separator: str | None) -> str:
    """A point or a comma. Marks that could as well part the thousands are refused."""
    text = "\n".join(lines)
    if not ('"' in text if separator == "," else separator == ";" or "," in text):
        return "."
    edge = '"' if separator == "," else r'\s";|'
    marked = re.findall(rf"(?<![^{edge}])(?:{_WITH_MARK})(?![^{edge}])", text)
    commas = [cell for cell in marked if "," in cell]
    if not (commas or (marked and separator == ";")):
        return "."
    is_mixed = commas and any("." in cell for cell in marked)
    if is_mixed or all(re.fullmatch(_THOUSANDS, cell) for cell in marked):
        cell = next((cell for cell in commas if "." in cell), (commas or marked)[0])
        line = numbers[text.count("\n", 0, text.index(cell))]
        raise DataError(
            f"line {line} holds {cell}, whose mark could part thousands or decimals. Save the table with "
            "commas between the columns, decimal points, and no marks for thousands."
        )
    return "," if commas else "."


def _separator(sample: list[str]) -> str | None:
    """The separator of these lines. If several occur, it is the one that yields the most numbers."""
    found: list[str | None] = [mark for mark in ";\t|" if any(mark in line for line in sample)]
    found += [None] * all(_is_spaced(line.split()) for line in sample)
    found += [","] * any("," in line for line in sample)
    if len(found) < 2:
        return next(iter(found), None)
    return max(found, key=lambda mark: sum(_values(Dialect(mark).cells(line)) for line in sample))


def _is_spaced(cells: list[str]) -> bool:
    return len(cells) > 1 and all(_NUMBER.fullmatch(cell) and cell[-1] != "," for cell in cells)


def _values(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell) or DATE_OR_TIME.match(cell)) for cell in cells)


def _has_names(row: Row) -> bool:
    names = [name for name in row if name]
    return 2 * len(names) > len(row) and len(set(names)) == len(names)


def _has_units(row: Row, names: Row) -> bool:
    """Whether the lower of two rows holds units. If not, the upper one names groups of columns."""
    is_incomplete = len(set(row) - {""}) < sum(map(bool, names))
    return is_incomplete or any(_UNIT.fullmatch(cell) for cell in row if cell not in ("t", "T"))
