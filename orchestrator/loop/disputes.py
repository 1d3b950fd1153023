"""Compares what the attempts gave on the independent tests, to find the tests that are likely to be wrong."""

from collections import defaultdict
from collections.abc import Hashable, Mapping

from orchestrator.model.grade import Dispute, Evidence, IndependentRun
from orchestrator.model.history import History


def with_disputes(evidence: Evidence, history: History) -> Evidence:
    """The current attempt's evidence, with the disputes that it and the earlier attempts give."""
    if not evidence.independent:
        return evidence
    runs = history.tested | {history.current.number: evidence.independent}
    return evidence.model_copy(update={"disputed": disputes(runs, _opinions(history))})


def disputes_of(history: History) -> tuple[Dispute, ...]:
    """The disputes among the attempts whose evidence is recorded."""
    return disputes(history.tested, _opinions(history))


def _opinions(history: History) -> dict[int, Hashable]:
    """Where there are several rungs, each gives one opinion. Otherwise each attempt does."""
    by_rung = len(history.workflow.ladder) > 1
    return {each.number: (each.rung, each.worker) if by_rung else each.number for each in history.attempts}


def disputes(runs: Mapping[int, IndependentRun], opinions: Mapping[int, Hashable]) -> tuple[Dispute, ...]:
    """Each test that some attempt failed. Both mappings are by attempt.

    A test is set aside when attempts that count as two different `opinions` fail it with the same message.
    """
    agreeing: dict[tuple[str, str], set[Hashable]] = defaultdict(set)
    for number, run in runs.items():
        for failure in run.failed.items():
            agreeing[failure].add(opinions[number])
    open_to_doubt = (failure for run in runs.values() if not run.binding for failure in run.failed.items())
    set_aside = {test for test, message in open_to_doubt if len(agreeing[test, message]) > 1}
    sources = {test: source for run in runs.values() for test, source in run.sources.items()}
    return tuple(
        Dispute(
            test=test,
            source=source,
            results={number: _result(run, test) for number, run in runs.items()},
            set_aside=test in set_aside,
        )
        for test, source in sources.items()
    )


def _result(run: IndependentRun, test: str) -> str:
    return run.failed.get(test, "passed" if test in run.passed else "did not run")
