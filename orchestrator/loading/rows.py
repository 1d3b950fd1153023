"""Reads tables of rows: CSV with any usual separator, TSV, JSON Lines, and JSON or YAML lists."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from orchestrator.loading.documents import JSON_LINES, read_documents, read_json_lines, typed
from orchestrator.loading.problems import Place, Problems, fold, quote
from orchestrator.loading.sources import MAX_BYTES, read_lines, shown
from orchestrator.model.errors import InputError, OrchestratorError

SEPARATORS = ",;\t|"
SAMPLE_LINES = 50
SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


def read_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row with its line, under lower-case column names. Bad rows are raised together, at the end."""
    problems = Problems()
    for place in read_table(path, problems):
        yield place.line or 0, {fold(name): typed(value) for name, value in place.value.items()}
    problems.raise_any()


def read_table(path: Path, problems: Problems) -> Iterator[Place]:
    """Each row as it was written. A bad row is recorded and passed over."""
    suffix = path.suffix.lower()
    if suffix in SPREADSHEETS:
        raise OrchestratorError(f'{shown(path)} is a spreadsheet. Save it as "CSV UTF-8"')
    if suffix in JSON_LINES:
        return read_json_lines(path, problems)
    if suffix in (".json", ".yaml", ".yml"):
        return _read_list(path, problems)
    return _read_csv(path, problems)


def _read_list(path: Path, problems: Problems) -> Iterator[Place]:
    for document in read_documents(path, problems):
        for index in range(len(document.value) if isinstance(document.value, list) else 1):
            row = document.at(index)
            if isinstance(row.value, dict):
                yield row
            else:
                problems.add(row, "a row must be a mapping of column names to values")


def _read_csv(path: Path, problems: Problems) -> Iterator[Place]:
    records = _records(path)
    header = next(records, None)
    if header is None:
        return
    names = _column_names(header)
    for record in records:
        cells = record.value
        if any(cell.strip() for cell in cells[len(names) :]):
            problems.add(
                record,
                f"this row has {len(cells)} cells, but the header on line {header.line} has {len(names)}. "
                "Quote a cell that holds the separator, and remove any title above the header",
            )
        elif len(cells) < len(names):
            problems.add(
                record, f"this row has {len(cells)} of the header's {len(names)} cells. Add the rest"
            )
        elif [cell.strip() for cell in cells] != header.value:
            pairs = zip(names, cells, strict=False)
            yield record.holding({name: cell.strip() for name, cell in pairs if name})


def _column_names(header: Place) -> list[str]:
    """Check and give the header's names. Only leading columns, such as an index, may have none."""
    header.value = [cell.strip() for cell in header.value]
    names: list[str] = list(header.value)
    while not names[-1]:
        names.pop()
    if "" in names[1:] and any(names[: names.index("", 1)]):
        raise InputError([header.say(f"column {names.index('', 1) + 1} has no name. Name it, or remove it")])
    [(name, count)] = Counter(fold(name) for name in names if name).most_common(1)
    if count > 1:
        raise InputError([header.say(f"the column {quote(name)} is given twice. Rename one")])
    return names


def _records(path: Path) -> Iterator[Place]:
    """The records that are not blank, each at its first line."""
    lines, source = read_lines(path), shown(path)
    sample = list(itertools.islice(lines, SAMPLE_LINES))
    if sample and (hint := _EXCEL_HINT.fullmatch(sample[0])):
        sample[0], separator = "\n", hint[1]
    else:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
        candidates = "\t" + SEPARATORS if path.suffix.lower() in (".tsv", ".tab") else SEPARATORS
        separator = max(candidates, key=lambda candidate: _fit(sample, candidate))
    reader = csv.reader(
        itertools.chain(sample, lines), delimiter=separator, skipinitialspace=True, strict=True
    )
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield Place(source, path.parent, cells, line)
            line = reader.line_num + 1
    except csv.Error as error:
        fix = 'Close each quote, and write a quote inside a cell as ""'
        raise InputError([f"{source}:{line}: not valid CSV ({error}). {fix}"]) from None


def _fit(sample: Iterable[str], separator: str) -> tuple[int, int]:
    """Score a separator: how many rows it makes as wide as the header, then that width."""
    reader = csv.reader(sample, delimiter=separator, skipinitialspace=True)
    widths = [len(cells) for cells in reader if any(cell.strip() for cell in cells)]
    if widths and widths[0] > 1:
        return widths.count(widths[0]), widths[0]
    # Rows that all split alike under a line that does not are a table under a title, not one column.
    body = set(widths[1:])
    return 0, max(body) if len(widths) > 2 and len(body) == 1 else 1
