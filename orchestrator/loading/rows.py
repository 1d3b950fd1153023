"""Reads tables of rows: CSV, TSV, a spreadsheet, JSON Lines, and JSON or YAML lists."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from orchestrator.loading.cells import SAMPLE_LINES, csv_records, sheet_records
from orchestrator.loading.documents import JSON_LINES, read_documents, read_json_lines, typed
from orchestrator.loading.problems import Place, Problems, fold, quote
from orchestrator.loading.sources import shown
from orchestrator.model.errors import InputError, OrchestratorError

WORKBOOKS = (".xlsx", ".xlsm")
SPREADSHEETS = (*WORKBOOKS, ".xls", ".ods", ".numbers")
FEWEST_SUMMED = 3
"""Below this many rows, a number equals the sum of its column by chance too often."""
_FIGURE = re.compile(r"[-+($€£¥ ]*\d[\d.,'\s]*[%)$€£¥ ]*")
_TOTAL = re.compile(r"((grand|sub)[ -]?)?(totals?|sum)\s*(\(.*\))?:?", re.IGNORECASE)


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
    sample = list(islice(records, SAMPLE_LINES))
    if not sample:
        return
    start = _header_index(sample, from_sheet)
    header = sample[start]
    if start:
        problems.warn(f"{header}: this is read as the header, and what stands above it as a title.")
    names = _column_names(header)
    totals = _ColumnSums()
    for record, following in pairwise(chain(sample[start + 1 :], records, [None])):
        assert record
        cells = record.value + [""] * (len(names) - len(record.value)) * from_sheet
        if totals.is_total(cells, len(names), last=following is None):
            problems.warn(f"{record}: this row is read as a total, and gives no task.")
        elif any(cells[len(names) :]):
            problems.add(
                record,
                f"this row has {len(cells)} cells, but the header on line {header.line} has {len(names)}. "
                "Name each column, quote a cell that holds the separator, and put a blank line after a title",
            )
        elif len(cells) < len(names):
            problems.add(
                record, f"this row has {len(cells)} of the header's {len(names)} cells. Add the rest"
            )
        elif record.value != header.value:
            yield record.holding({name: cell for name, cell in zip(names, cells, strict=False) if name})


def _header_index(sample: Sequence[Place], from_sheet: bool) -> int:
    """Where the header is: at the first record that is as wide as the table, if only titles come before."""
    filled = [[index for index, cell in enumerate(record.value) if cell] for record in sample]
    start = max(range(len(sample)), key=lambda index: filled[index][-1])
    if not start or start == len(sample) - 1:
        return 0
    header, body = sample[start], filled[start + 1 :]
    is_names = not any(_FIGURE.fullmatch(cell) or cell.endswith((".", "!")) for cell in header.value)
    is_table = 2 * sum(len(columns) > 1 for columns in body) > len(body)
    set_apart = (header.line or 0) > (sample[start - 1].line or 0) + 1 and len(filled[0]) < len(filled[start])
    lone_cells = all(len(columns) == 1 and columns[0] <= filled[start][0] for columns in filled[:start])
    padded = from_sheet or len(sample[0].value) > 1
    return start if is_names and is_table and (set_apart or (lone_cells and padded)) else 0


class _ColumnSums:
    """Sums each column as the rows go by, to tell a row of totals from a row of data."""

    def __init__(self) -> None:
        self._sums: dict[int, float] = {}
        self._terms: Counter[int] = Counter()

    def is_total(self, cells: Sequence[str], width: int, last: bool) -> bool:
        """A total is a label and figures with two of: a label that says so, a column's sum, a blank cell."""
        figures = {index: _number(cell) for index, cell in enumerate(cells) if _FIGURE.fullmatch(cell)}
        words = [cell for index, cell in enumerate(cells) if cell and index not in figures]
        named = bool(words and _TOTAL.fullmatch(words[0]))
        adds_up = any(
            math.isclose(figure, self._sums.get(index, math.nan))
            and (named or (last and self._terms[index] >= FEWEST_SUMMED))
            for index, figure in figures.items()
        )
        has_blank = len(words) + len(figures) < width
        if len(words) <= 1 and named + adds_up + has_blank >= 2:
            return True
        for index, figure in figures.items():
            self._sums[index] = self._sums.get(index, 0) + figure
            self._terms[index] += figure != 0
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
