"""Reads the cells of a CSV file or a spreadsheet as text, a record at a time."""

import csv
import io
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path

from orchestrator.loading.problems import Place, Problems, quote, suggest
from orchestrator.loading.sources import MAX_BYTES, read_bytes, read_lines, shown
from orchestrator.model.errors import InputError, OrchestratorError

SEPARATORS = ",;\t|"
SAMPLE_LINES = 50
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


def csv_records(path: Path) -> Iterator[Place]:
    """Each record as a list of cells, at its first line."""
    lines, source = read_lines(path), shown(path)
    sample = list(itertools.islice(lines, SAMPLE_LINES))
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    if sample and (hint := _EXCEL_HINT.fullmatch(sample[0])):
        sample[0], separator = "\n", hint[1]
    else:
        candidates = "\t" + SEPARATORS if path.suffix.lower() in (".tsv", ".tab") else SEPARATORS
        separator = max(candidates, key=lambda candidate: _fit(sample, candidate))
    reader = csv.reader(
        itertools.chain(sample, lines), delimiter=separator, skipinitialspace=True, strict=True
    )
    # A line that does not split, above one that splits with no space as in prose, is a title. It is padded,
    # as a spreadsheet would save it.
    header = next((number for number, text in enumerate(sample, 1) if separator in text), 1)
    titles = header if sample and f"{separator} " not in sample[header - 1] else 0
    line = 1
    try:
        for cells in reader:
            yield Place(source, path.parent, [*cells, ""] if line < titles else cells, line)
            line = reader.line_num + 1
    except csv.Error as error:
        fix = 'Close each quote, and write a quote inside a cell as ""'
        raise InputError([f"{source}:{line}: not valid CSV ({error}). {fix}"]) from None


def _fit(sample: Iterable[str], separator: str) -> tuple[int, int]:
    """Score a separator: how many lines it splits alike, then into how many cells."""
    reader = csv.reader(sample, delimiter=separator, skipinitialspace=True)
    widths = [len(cells) for cells in reader if any(cell.strip() for cell in cells)]
    if widths and widths[0] > 1:
        return widths.count(widths[0]), widths[0]
    # Below a line that does not split, a table under a title splits alike, and one column of prose does not.
    body = list(itertools.dropwhile(lambda width: width == 1, widths))
    [(width, count)] = Counter(body or [1]).most_common(1)
    return (count, width) if count > 1 and count >= len(body) - 1 and width > 1 else (0, 1)


def sheet_records(path: Path, sheet: str | None, problems: Problems) -> Iterator[Place]:
    """Each row of that sheet, or of the first that shows, as a list of cells. A formula gives its value."""
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    data, source = io.BytesIO(read_bytes(path)), shown(path)
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles and the like.
            book = load_workbook(data, read_only=True, data_only=True)
        names = [each.title for each in book.worksheets if each.sheet_state == "visible"]
        chosen = next((name for name in book.sheetnames if name.lower() == (sheet or names[0]).lower()), None)
        if chosen is None:
            raise OrchestratorError(f"{source} has no sheet {quote(sheet)}. {suggest(str(sheet), names)}")
        if sheet is None and len(names) > 1:
            problems.warn(f"{source} has {len(names)} sheets, and {quote(chosen)} is read. See `sheet`.")
        book[chosen].reset_dimensions()  # Some programs record a wrong size.
        for line, values in enumerate(book[chosen].iter_rows(values_only=True), 1):
            yield Place(source, path.parent, [unescape(_cell_text(value)) for value in values], line)
    except OrchestratorError:
        raise
    except Exception as error:  # The library raises whatever its zip and XML readers do.
        fix = "Save it as .xlsx, with no password"
        raise OrchestratorError(f"{source} cannot be read as a spreadsheet ({error}). {fix}") from None


def _cell_text(value: object) -> str:
    """A cell as a CSV file of the sheet would hold it, but with dates in ISO form."""
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).upper()
    return "" if value is None else str(value)
