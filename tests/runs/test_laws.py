"""A few generated histories. `make soak` runs many."""

from support.histories import live


def test_every_history_obeys_the_laws():
    seen = live(6)
    assert all(seen[each] for each in ("ended accepted", "ended handoff")), seen
