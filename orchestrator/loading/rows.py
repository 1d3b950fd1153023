"""Reads tables of rows: CSV, TSV, a spreadsheet, JSON Lines, JSON or YAML lists, and checklists."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise
from pathlib import Path

from orchestrator.loading.asides import FIGURE, Asides, is_apart
from orchestrator.loading.cells import SAMPLE_LINES, csv_records, sheet_records
from orchestrator.loading.documents import JSON_LINES, MARKDOWN, read_documents, read_json_lines, typed
from orchestrator.loading.plans import checklist_rows, rows_under
from orchestrator.loading.problems import Place, Problems
from orchestrator.loading.sources import shown
from orchestrator.model.errors import InputError, OrchestratorError
from orchestrator.model.text import fold

WORKBOOKS = (".xlsx", ".xlsm")
LISTS = (".json", ".yaml", ".yml")
SPREADSHEETS = (*WORKBOOKS, ".xls", ".ods", ".numbers")
_NO_NAME = re.compile(rf"(?!(19|20)\d\d$){FIGURE.pattern}|.*(\w{{4}}| \w+)[.!]")


def read_rows(path: Path, problems: Problems) -> Iterator[Place]:
    """Each row, under lower-case column names. A bad row is recorded and passed over."""
    for place in read_table(path, problems):
        yield place.holding({fold(name): typed(value) for name, value in place.value.items()})


def read_table(
    path: Path, problems: Problems, sheet: str | None = None, under: str | None = None
) -> Iterator[Place]:
    """Each row as it was written. A bad row is recorded and passed over."""
    suffix = path.suffix.lower()
    if under is not None and suffix not in LISTS:
        raise OrchestratorError(f"{shown(path)} is not JSON or YAML, so it has no keys. Remove `under`")
    if suffix in WORKBOOKS:
        return _read_cells(sheet_records(path, sheet, problems), problems, from_sheet=True)
    if suffix in SPREADSHEETS:
        raise OrchestratorError(f'{shown(path)} is a {suffix} spreadsheet. Save it as .xlsx or "CSV UTF-8"')
    if sheet is not None:
        raise OrchestratorError(f"{shown(path)} has no sheets. Remove `sheet`")
    if suffix in JSON_LINES:
        return read_json_lines(path, problems)
    if suffix in LISTS:
        return _read_list(path, under, problems)
    if suffix in MARKDOWN:
        return checklist_rows(path, problems)
    return _read_cells(csv_records(path), problems, from_sheet=False)


def _read_list(path: Path, under: str | None, problems: Problems) -> Iterator[Place]:
    documents = read_documents(path, problems)
    if under is not None or (len(documents) == 1 and isinstance(documents[0].value, dict)):
        documents = [rows_under(document, under, problems) for document in documents]
    for document in documents:
        for index in range(len(document.value) if isinstance(document.value, list) else 1):
            row = document.at(index)
            if isinstance(row.value, dict):
                yield row
            else:
                problems.add(row, "a row must be a mapping of column names to values")


def _read_cells(all_records: Iterator[Place], problems: Problems, from_sheet: bool) -> Iterator[Place]:
    """The rows below the header, without titles, further headers, totals and notes."""
    stripped = (record.holding([cell.strip() for cell in record.value]) for record in all_records)
    records = (record for record in stripped if any(record.value))
    if not (sample := list(islice(records, SAMPLE_LINES))):
        return
    header = sample[start := _header_index(sample, from_sheet)]
    if start:
        problems.warn(f"{header}: this is read as the header, and what stands above it as a title.")
    names, asides = _column_names(header), Asides(header, sample[start + 1 :])
    columns = _columns(names)
    for record, following in pairwise(chain(sample[start + 1 :], records, [None])):
        assert record
        cells = record.value
        if from_sheet:  # A sheet leaves out the empty cells at the end of a row.
            cells = cells + [""] * (len(names) - len(cells))
        if aside := asides.find(record, last=following is None):
            problems.warn(f"{record}: {aside.note}")
            if aside.is_sure:
                continue
        if any(cells[len(names) :]):
            problems.add(
                record,
                f"this row has {len(cells)} cells, but the header on line {header.line} has {len(names)}. "
                "Name each column, quote a cell that holds the separator, and put a blank line after a title",
            )
        elif len(cells) < len(names):
            problems.add(record, f"this row has {len(cells)} of the {len(names)} cells. Add the rest")
        else:
            yield record.holding({name: _value(cells, places) for name, places in columns.items()})


def _columns(names: Sequence[str]) -> dict[str, list[int]]:
    """The places of each name, as it is first spelt. Jira repeats a column for each label or comment."""
    places: dict[str, list[int]] = defaultdict(list)
    for index, name in enumerate(names):
        if name:
            places[fold(name)].append(index)
    return {names[each[0]]: each for each in places.values()}


def _value(cells: Sequence[str], places: Sequence[int]) -> str | list[str]:
    return cells[places[0]] if len(places) == 1 else [cells[index] for index in places if cells[index]]


def _header_index(sample: Sequence[Place], from_sheet: bool) -> int:
    """The first record that is fullest after the first column, if only titles come before it. Else 0."""
    filled = [[index for index, cell in enumerate(record.value) if cell] for record in sample]
    start = max(range(len(sample)), key=lambda index: (filled[index][-1], sum(map(bool, filled[index]))))
    if not start or start == len(sample) - 1:
        return 0
    header, body = sample[start], filled[start + 1 :]
    is_names = not any(map(_NO_NAME.fullmatch, header.value))
    is_table = 2 * sum(len(columns) > 1 for columns in body) > len(body)
    set_apart = is_apart(sample[start - 1], header) and len(filled[0]) < len(filled[start])
    lone_cells = all(len(columns) == 1 and columns[0] < filled[start][-1] for columns in filled[:start])
    padded = from_sheet or len(sample[0].value) > 1
    return start if is_names and is_table and (set_apart or (lone_cells and padded)) else 0


def _column_names(header: Place) -> list[str]:
    """Check and give the header's names. Only leading columns, such as an index, may have none."""
    names: list[str] = list(header.value)
    while not names[-1]:
        names.pop()
    if "" in names[1:] and any(names[: names.index("", 1)]):
        raise InputError([header.say(f"column {names.index('', 1) + 1} has no name. Name it, or remove it")])
    return names
