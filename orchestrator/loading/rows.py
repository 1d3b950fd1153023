"""Reads tables of rows: CSV, TSV, a spreadsheet, JSON Lines, and JSON or YAML lists."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from orchestrator.loading.cells import SAMPLE_LINES, csv_records, sheet_records
from orchestrator.loading.documents import JSON_LINES, read_documents, read_json_lines, typed
from orchestrator.loading.problems import Place, Problems, quote
from orchestrator.loading.sources import shown
from orchestrator.model.errors import InputError, OrchestratorError
from orchestrator.model.text import fold

WORKBOOKS = (".xlsx", ".xlsm")
SPREADSHEETS = (*WORKBOOKS, ".xls", ".ods", ".numbers")
FEWEST_SUMMED = 3
"""Below this many rows, a number equals the sum of its column by chance too often."""
_FIGURE = re.compile(r"[-+($€£¥₹ ]*\d[\d.,'\s]*([%)$€£¥円元₽ ]*|USD|EUR|GBP|CHF)")
_NO_NAME = re.compile(rf"(?!(19|20)\d\d$){_FIGURE.pattern}|.*(\w{{4}}| \w+)[.!]")
_TOTAL = re.compile(
    r"(?i)((grand|sub)[ -]?)?(totals?|totale|totaal|sum|suma|summe|somme|gesamt(summe)?|razem|итого|всего"
    r"|[合小総总][計计]|합계|average)\s*(\(.*\)|:.*)?"
)


def read_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row with its line, under lower-case column names. Bad rows are raised together, at the end."""
    problems = Problems()
    for place in read_table(path, problems):
        yield place.line or 0, {fold(name): typed(value) for name, value in place.value.items()}
    problems.raise_any()


def read_table(path: Path, problems: Problems, sheet: str | None = None) -> Iterator[Place]:
    """Each row as it was written. A bad row is recorded and passed over."""
    suffix = path.suffix.lower()
    if suffix in WORKBOOKS:
        return _read_cells(sheet_records(path, sheet, problems), problems, from_sheet=True)
    if suffix in SPREADSHEETS:
        raise OrchestratorError(f'{shown(path)} is a {suffix} spreadsheet. Save it as .xlsx or "CSV UTF-8"')
    if sheet is not None:
        raise OrchestratorError(f"{shown(path)} has no sheets. Remove `sheet`")
    if suffix in JSON_LINES:
        return read_json_lines(path, problems)
    if suffix in (".json", ".yaml", ".yml"):
        return _read_list(path, problems)
    return _read_cells(csv_records(path), problems, from_sheet=False)


def _read_list(path: Path, problems: Problems) -> Iterator[Place]:
    for document in read_documents(path, problems):
        for index in range(len(document.value) if isinstance(document.value, list) else 1):
            row = document.at(index)
            if isinstance(row.value, dict):
                yield row
            else:
                problems.add(row, "a row must be a mapping of column names to values")


def _read_cells(all_records: Iterator[Place], problems: Problems, from_sheet: bool) -> Iterator[Place]:
    """The rows below the header, without titles, repeats of the header, and totals."""
    stripped = (record.holding([cell.strip() for cell in record.value]) for record in all_records)
    records = (record for record in stripped if any(record.value))
    if not (sample := list(islice(records, SAMPLE_LINES))):
        return
    header = sample[start := _header_index(sample, from_sheet)]
    if start:
        problems.warn(f"{header}: this is read as the header, and what stands above it as a title.")
    names, above = _column_names(header), _RowsAbove(header)
    for record, following in pairwise(chain(sample[start + 1 :], records, [None])):
        assert record
        cells = record.value + [""] * (len(names) - len(record.value)) * from_sheet
        if above.is_footer(record, last=following is None):
            problems.warn(f"{record}: this row is read as a total or a note, and gives no task.")
        elif any(cells[len(names) :]):
            problems.add(
                record,
                f"this row has {len(cells)} cells, but the header on line {header.line} has {len(names)}. "
                "Name each column, quote a cell that holds the separator, and put a blank line after a title",
            )
        elif len(cells) < len(names):
            problems.add(record, f"this row has {len(cells)} of the {len(names)} cells. Add the rest")
        elif record.value != header.value:
            yield record.holding({name: cell for name, cell in zip(names, cells, strict=False) if name})


def _header_index(sample: Sequence[Place], from_sheet: bool) -> int:
    """The first record that is fullest after the first column, if only titles come before it. Else 0."""
    filled = [[index for index, cell in enumerate(record.value) if cell] for record in sample]
    start = max(range(len(sample)), key=lambda index: (filled[index][-1], sum(map(bool, filled[index]))))
    if not start or start == len(sample) - 1:
        return 0
    header, body = sample[start], filled[start + 1 :]
    is_names = not any(map(_NO_NAME.fullmatch, header.value))
    is_table = 2 * sum(len(columns) > 1 for columns in body) > len(body)
    set_apart = _is_apart(sample[start - 1], header) and len(filled[0]) < len(filled[start])
    lone_cells = all(len(columns) == 1 and columns[0] < filled[start][-1] for columns in filled[:start])
    padded = from_sheet or len(sample[0].value) > 1
    return start if is_names and is_table and (set_apart or (lone_cells and padded)) else 0


def _is_apart(above: Place, record: Place) -> bool:
    """Whether a blank line stands between two records."""
    return (record.line or 0) > (above.line or 0) + 1 + "".join(above.value).count("\n")


class _RowsAbove:
    """Sums each column as the rows go by, to tell a total or a note from a row of data."""

    def __init__(self, header: Place) -> None:
        self._sums: dict[int, float] = defaultdict(float)
        self._terms: Counter[int] = Counter()
        self._filled: Counter[int] = Counter()
        self._rows, self._latest = 0, header

    def is_footer(self, record: Place, last: bool) -> bool:
        """A total is a label and figures with two of: a label that says so, a column's sum, a rare blank.

        A note is one cell of text, set apart from rows that have more.
        """
        cells = {index: cell for index, cell in enumerate(record.value) if cell.strip("-\u2013\u2014")}
        figures = {index: _number(cell) for index, cell in cells.items() if _FIGURE.fullmatch(cell)}
        words = [cell for index, cell in cells.items() if index not in figures]
        named = bool(words and _TOTAL.fullmatch(words[0]))
        adds_up = any(
            math.isclose(figure, self._sums.get(index, math.nan))
            and (named or (last and self._terms[index] >= FEWEST_SUMMED))
            for index, figure in figures.items()
        )
        has_blank = any(2 * count > self._rows and at not in cells for at, count in self._filled.items())
        is_note = has_blank and not figures and _is_apart(self._latest, record)
        if len(words) <= 1 and (is_note or named + adds_up + has_blank >= 2):
            return True
        for index, figure in figures.items():
            self._sums[index] += figure
            self._terms[index] += figure != 0
        self._filled.update(cells.keys())
        self._rows, self._latest = self._rows + 1, record
        return False


def _number(figure: str) -> float:
    """The value of a figure. A last mark that three digits do not follow is the decimal one."""
    whole, *fraction = re.split(r"[.,](?!\d{3}(?!\d))(?=\d+\D*$)", figure, maxsplit=1)
    digits = ".".join(re.sub(r"\D", "", part) for part in (whole, *fraction))
    return -float(digits) if "-" in figure or "(" in figure else float(digits)


def _column_names(header: Place) -> list[str]:
    """Check and give the header's names. Only leading columns, such as an index, may have none."""
    names: list[str] = list(header.value)
    while not names[-1]:
        names.pop()
    if "" in names[1:] and any(names[: names.index("", 1)]):
        raise InputError([header.say(f"column {names.index('', 1) + 1} has no name. Name it, or remove it")])
    [(name, count)] = Counter(fold(name) for name in names if name).most_common(1)
    if count > 1:
        raise InputError([header.say(f"the column {quote(name)} is given twice. Rename one")])
    return names
