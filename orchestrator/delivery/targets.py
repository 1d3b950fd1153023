"""Says which tasks go on which branch: all on one, each on its own, or where their pull requests are."""

import re
from dataclasses import dataclass, field

from orchestrator.delivery.choice import Histories, landings_of
from orchestrator.journal.index import TaskRef
from orchestrator.model.base import digest
from orchestrator.model.errors import OrchestratorError

_UNFIT_FOR_A_BRANCH = re.compile(r"[^\w-]+")


@dataclass(slots=True)
class Target:
    """A `branch`, with the tasks that it is for, and those whose work may have to leave it."""

    branch: str
    wanted: Histories = field(default_factory=dict)
    withdrawn: Histories = field(default_factory=dict)
    below: "Target | None" = None
    """What it is stacked on."""
    address: str | None = None
    """The URL of its pull request."""


def one_each(prefix: str, wanted: Histories, withdrawn: Histories) -> list[Target]:
    """A branch for each task, named for it."""
    targets: dict[str, Target] = {}
    for ref, history in sorted((wanted | withdrawn).items(), key=lambda item: item[0].key):
        name = f"{prefix}-{_UNFIT_FOR_A_BRANCH.sub('-', ref.id)}"
        if name in targets:
            name += f"-{digest(str(ref))[:6]}"
        if ref in wanted:
            targets[name] = Target(name, {ref: history})
        elif any(each.branch == name for each in landings_of(history)):
            targets[name] = Target(name, withdrawn={ref: history})
    return list(targets.values())


def with_pull_requests(wanted: Histories) -> list[Target]:
    """The branch of each task's latest pull request."""
    targets: dict[str, Target] = {}
    for ref, history in wanted.items():
        opened = [(each.branch, each.pull_request) for each in landings_of(history) if each.pull_request]
        if opened:
            branch, address = opened[-1]
            assert branch and address
            targets.setdefault(address, Target(branch, address=address)).wanted[ref] = history
    if not targets:
        raise OrchestratorError("None of these tasks has a pull request yet. Open one with `land --pr`.")
    return list(targets.values())


def stacked(targets: list[Target], needs: dict[TaskRef, list[TaskRef]]) -> list[Target]:
    """Stack each task's branch on the branch of a task that it needs, and order them from the bottom up.

    Of several needs, the one that has the most needs of its own is chosen, since its branch holds the most.
    """
    homes = {ref: target for target in targets for ref in target.wanted}
    for target in targets:
        if len(target.wanted) == 1:
            [(ref, history)] = target.wanted.items()
            source = history.first_start.source
            near = (n for n in needs[ref] if n in homes and homes[n].wanted[n].first_start.source == source)
            if need := max(near, key=lambda each: len(needs[each]), default=None):
                target.below = homes[need]
    return sorted(targets, key=lambda target: min((len(needs[ref]) for ref in target.wanted), default=0))
