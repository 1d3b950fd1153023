"""A few generated histories. `make soak` runs many."""

from support.histories import Days, live


def test_every_history_obeys_the_laws():
    seen = live(6)
    assert all(seen[each] for each in ("ended accepted", "ended handoff")), seen


def test_prune_keeps_needed_work_when_only_the_work_on_top_of_it_was_committed():
    days = Days()
    try:
        days.begin(chained=True, first_fails=False)
        days.commit_and_run(number=1)
        assert days.o.prune(older_than=0).kept[0].endswith("/t0")
    finally:
        days.teardown()
