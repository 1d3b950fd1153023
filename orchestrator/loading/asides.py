"""Tells the rows of a table that are no data: further headers, totals and notes.

A row is left out only on the evidence of its figures or its place. A label alone at most raises a doubt.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile

from orchestrator.loading.problems import Place

FEWEST_SUMMED = 3
"""Below this many rows, a number equals the sum of its column by chance too often."""
MOST_HEADERS = 3
"""How many rows below the header may be more of it."""
FIGURE = re.compile(r"[-+($€£¥₹ ]*\d[\d.,'\s]*([%)$€£¥円元₽ ]*|USD|EUR|GBP|CHF)")
_DURATION = re.compile(r"\d+(:\d\d){1,2}")
_WITH_UNITS = re.compile(r"(\d[\d.,]*) ?[^\W\d]{1,7}\.?( \d+ ?[^\W\d]{1,7})*")
_DATE = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}\b.*|\d\d?:\d\d.*")
_ANNOTATION = re.compile(r"\(\D+\)|\[\D+\]|\{.*\}|:?-{3,}:?")
_TOTAL = re.compile(
    r"(?i)(.* |sub-?|zwischen)?(totals?|totale|totaal|sum|suma|summe|somme|gesamt(summe)?|razem|итого|всего"
    r"|[合小総总][計计]|합계)\s*(\(.*\)|:.*)?"
)
_SUBTOTAL = re.compile(r"(?i)(sub-?|zwischen|小).*")
_AVERAGE = re.compile(r"(?i)(average|avg\.?|mean)\s*(\(.*\)|:.*)?")


@dataclass(frozen=True, slots=True)
class Aside:
    """What a row is, or only looks like."""

    kind: str
    is_sure: bool

    @property
    def note(self) -> str:
        if self.is_sure:
            return f"this row is read as {self.kind}, and gives no task."
        return f"this row gives a task, but looks like {self.kind}. If it is one, remove it."


class Asides:
    """Looks at each row below the header in turn. `sample` is the first of those rows."""

    def __init__(self, header: Place, sample: Sequence[Place]) -> None:
        self._header, self._sample = header, sample
        self._names = list(map(_letters, header.value))
        self._typed = _typed_columns(sample)
        self._annotated = _annotated_header(sample)
        self._whole: dict[int, _Column] = defaultdict(_Column)
        self._section: dict[int, _Column] = defaultdict(_Column)
        """The figures of each column: all, and those since the last total."""
        self._filled: Counter[int] = Counter()
        self._rows, self._gaps, self._latest, self._in_header = 0, 0, header, True

    def find(self, record: Place, last: bool) -> Aside | None:
        """None for a plain row of data."""
        cells = {index: cell for index, cell in enumerate(record.value) if cell.strip("-\u2013\u2014")}
        figures = {index: value for index, cell in cells.items() if (value := _amount(cell)) is not None}
        aside = self._as_header(record) or self._as_footer(record, cells, figures, last)
        if self._sample and not (aside or self._rows):
            aside = self._as_total_above(record, cells, figures)
        if aside and aside.is_sure:
            self._section.clear()
            if self._in_header:
                self._latest = record
            return aside
        for index, figure in figures.items():
            self._whole[index].append(figure)
            self._section[index].append(figure)
        if aside and not self._in_header:
            self._section.clear()
        self._filled.update(cells.keys())
        self._gaps += is_apart(self._latest, record)
        self._rows, self._latest = self._rows + 1, record
        self._in_header &= aside is not None and self._rows < MOST_HEADERS
        return aside

    def _as_total_above(
        self, record: Place, cells: dict[int, str], figures: dict[int, float]
    ) -> Aside | None:
        """The first row is read as if it stood last. Since few totals stand there, a sure one has a label."""
        reader = Asides(self._header, ())
        below = list(dropwhile(lambda each: each is not record, self._sample))[1:]
        for each in below:
            reader.find(each, last=each is below[-1])
        aside = reader._as_footer(record, cells, figures, last=True)
        return aside and Aside(aside.kind, aside.is_sure and any(map(_TOTAL.fullmatch, cells.values())))

    def _as_header(self, record: Place) -> Aside | None:
        """A further header repeats the names, or stands first with words where other rows have figures."""
        cells = {index: cell for index, cell in enumerate(record.value) if cell}
        echoes = sum(
            bool(name) and name == _letters(cell)
            for name, cell in zip(self._names, record.value, strict=False)
        )
        if echoes == len(cells) == sum(map(bool, self._names)):
            return Aside("the header again", is_sure=True)
        if not self._in_header:
            return None
        if any(record is each for each in self._annotated):
            return Aside("a second header or a row of units", record is self._annotated[-1] or echoes > 0)
        typed = [cells[index] for index in self._typed if index in cells]
        lacks_figures = not any(map(_is_typed, typed)) and (bool(typed) or len(self._typed) > 1)
        is_annotation = all(map(_ANNOTATION.fullmatch, cells.values()))
        is_units = bool(cells) and len(typed) == len(cells) and len(self._typed) < len(self._names)
        if lacks_figures or echoes > 1:
            is_plain = echoes > 1 or is_annotation or is_units
            return Aside("a second header or a row of units", lacks_figures and is_plain)
        return None

    def _as_footer(
        self, record: Place, cells: dict[int, str], figures: dict[int, float], last: bool
    ) -> Aside | None:
        words = [cell for index, cell in cells.items() if index not in figures]
        has_blank = any(2 * count > self._rows and at not in cells for at, count in self._filled.items())
        is_total, is_average = (any(map(label.fullmatch, words)) for label in (_TOTAL, _AVERAGE))
        if not (has_blank or is_total or is_average or last):
            return None
        stands_apart = 2 * self._gaps < self._rows and is_apart(self._latest, record)
        summed = self._summed(figures)
        if len(words) <= 1:
            counts_rows = str(self._rows) in re.findall(r"\d+", " ".join(cells.values()))
            is_in_its_place = last or any(map(_SUBTOTAL.fullmatch, words))
            if is_total and summed and (has_blank or (is_in_its_place and summed > 1)):
                return Aside("a total", is_sure=True)
            if has_blank and last and (summed >= FEWEST_SUMMED or (is_total and counts_rows)):
                return Aside("a total", is_sure=True)
            if stands_apart and has_blank and (not figures or summed > 1 or self._is_mean(figures)):
                return Aside("a total or a note", is_sure=True)
        if (is_total and summed) or (has_blank and summed > 1):
            return Aside("a total", is_sure=False)
        labels = [each for each in words if not re.search(r"\d", each)]  # An amount may be in any notation.
        if (is_total or is_average) and len(labels) <= 1 and (has_blank or last or stands_apart):
            return Aside("a total", is_sure=False)
        return None

    def _summed(self, figures: dict[int, float]) -> int:
        """The most figures above that one of these is the sum of."""
        columns = (
            (figure, above[at]) for at, figure in figures.items() for above in (self._whole, self._section)
        )
        return max((each.terms for figure, each in columns if math.isclose(figure, each.sum)), default=0)

    def _is_mean(self, figures: dict[int, float]) -> bool:
        """Whether one of these is its column's mean, as a spreadsheet might round it."""
        columns = ((figure, self._whole[at]) for at, figure in figures.items())
        means = ((figure, each.sum / each.count) for figure, each in columns if each.count > 1)
        return any(math.isclose(figure, mean, rel_tol=0.01) for figure, mean in means)


@dataclass(slots=True)
class _Column:
    sum: float = 0
    count: int = 0
    terms: int = 0
    """The figures that are not 0."""

    def append(self, figure: float) -> None:
        self.sum += figure
        self.count += 1
        self.terms += figure != 0


def is_apart(above: Place, record: Place) -> bool:
    """Whether another line stands between two records."""
    return (record.line or 0) > (above.line or 0) + 1 + "".join(above.value).count("\n")


def _typed_columns(sample: Sequence[Place]) -> list[int]:
    """The columns that hold figures or dates in most rows, from the first row that has any."""
    rows = [record.value for record in sample]
    start = next((at for at, row in enumerate(rows[: MOST_HEADERS + 1]) if any(map(_is_typed, row))), 0)
    typed = Counter(index for row in rows[start:] for index, cell in enumerate(row) if _is_typed(cell))
    return [index for index, count in typed.items() if 2 * count > len(rows) - start]


def _annotated_header(sample: Sequence[Place]) -> Sequence[Place]:
    """The first rows, down to the only one that is all annotations, such as `(kg)` or `{"id": 1}`."""
    found = [
        at
        for at, record in enumerate(sample)
        if len(record.value) > 1 and all(map(_ANNOTATION.fullmatch, record.value))
    ]
    is_in_header = len(found) == 1 and found[0] < min(MOST_HEADERS, len(sample) - 1)
    return sample[: found[0] + 1] if is_in_header else ()


def _is_typed(cell: str) -> bool:
    return bool(FIGURE.fullmatch(cell) or _DATE.fullmatch(cell))


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text)).casefold()


def _amount(cell: str) -> float | None:
    """What a cell adds to a total: a figure, a duration such as `1:30`, or the first figure of `2h 15m`."""
    if FIGURE.fullmatch(cell):
        return _number(cell)
    if _DURATION.fullmatch(cell):
        return sum(float(part) / 60**at for at, part in enumerate(cell.split(":")))
    return _number(found[1]) if (found := _WITH_UNITS.fullmatch(cell)) else None


def _number(figure: str) -> float:
    """The value of a figure. A last mark that three digits do not follow is the decimal one."""
    whole, *fraction = re.split(r"[.,](?!\d{3}(?!\d))(?=\d+\D*$)", figure, maxsplit=1)
    digits = ".".join(re.sub(r"\D", "", part) for part in (whole, *fraction))
    return -float(digits) if "-" in figure or "(" in figure else float(digits)
