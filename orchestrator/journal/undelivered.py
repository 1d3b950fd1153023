"""Lists and counts the accepted work that is not yet delivered."""

from dataclasses import dataclass
from typing import Any

from orchestrator.journal.index import Index
from orchestrator.journal.paging import Listed

_CONTINUED = (
    "SELECT 1 FROM needs n JOIN tasks later ON later.key = n.task "
    "WHERE n.run = t.run AND n.needed = t.id AND later.continues = t.id AND later.dropped = 0"
)
_UNDELIVERED = (
    "t.delivery IS NOT NULL AND t.delivered IS NULL AND t.superseded_by IS NULL AND t.dropped = 0 "
    f"AND NOT EXISTS ({_CONTINUED})"
)
"""A phase that a later one continues is part of that one's work."""
_IS_BAD = "EXISTS (SELECT 1 FROM bad_work b WHERE b.fingerprint = t.fingerprint AND b.artifact = t.artifact)"
_LEAST_SURE_FIRST = (
    f"{_IS_BAD} DESC, coalesce(t.confidence, 0), coalesce(t.proved, 0), t.checked IS NOT NULL, t.judged, "
    "t.open_choice IS NULL, coalesce(t.score, 0), t.key"
)


@dataclass(frozen=True, slots=True)
class Undelivered:
    """How much accepted work waits to be reviewed, and how much that is reviewed waits to be delivered."""

    to_review: int = 0
    to_land: int = 0
    to_apply: int = 0
    """Files that change no repository."""

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Undelivered.__slots__}


def count_undelivered(index: Index) -> Undelivered:
    step = "CASE WHEN t.reviewed = 0 THEN 'review' ELSE t.delivery END"
    sql = f"SELECT {step}, count(*) FROM tasks t WHERE {_UNDELIVERED} GROUP BY 1"
    counts: dict[str, int] = dict(index.query(sql))
    return Undelivered(counts.get("review", 0), counts.get("land", 0), counts.get("apply", 0))


def to_review(index: Index, limit: int) -> list[Listed]:
    """The undelivered work that nobody has reviewed, least sure first."""
    chosen = f"{_UNDELIVERED} AND t.reviewed = 0 ORDER BY {_LEAST_SURE_FIRST} LIMIT ?"
    titles = index.query(f"SELECT t.key, t.title FROM tasks t WHERE {chosen}", (limit,))
    return [
        Listed(**status.to_json(), title=title)
        for key, title in titles
        for status in index.statuses("t.key = ?", (key,))
    ]
