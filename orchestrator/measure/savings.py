"""Estimates what each lower rung saves, against sending its tasks straight to the top rung."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from orchestrator.agents.budget import list_price
from orchestrator.journal.database import NANO
from orchestrator.journal.totals import SEPARATOR, Amounts
from orchestrator.model.agent import Usage
from orchestrator.model.base import Record
from orchestrator.reports.wording import counted, dollars


class Saving(Record):
    """What one rung of one ladder saved: a top-rung attempt for each task that it finished."""

    workflow: str
    rung: int
    agent: str
    top: str
    """The agent of the ladder's top rung."""
    accepted: int
    """The tasks whose work from this rung stands, and for which the top rung was never asked."""
    cost_usd: float
    saved_usd: float | None
    """An estimate, net of `cost_usd`. Below zero the rung loses money. None where there is no basis."""
    basis: str

    @property
    def conclusion(self) -> str:
        rung = f"Rung {self.rung} ({self.agent}) of {self.workflow}"
        if self.saved_usd is None:
            return f"{rung}: the saving cannot be estimated."
        if self.saved_usd < 0:
            return f"{rung} costs more than it saves: about {dollars(-self.saved_usd)} more."
        return f"{rung} saves about {dollars(self.saved_usd)}."


def savings(amounts: Amounts) -> Iterator[Saving]:
    ladders: dict[tuple[str, int, str], dict[tuple[int, str], Counter[str]]] = defaultdict(dict)
    for (workflow, subject, name), amount in amounts.items():
        if subject.startswith(f"rung{SEPARATOR}"):
            _, rung, agent, height, top = subject.split(SEPARATOR)
            ladders[workflow, int(height), top].setdefault((int(rung), agent), Counter())[name] = amount
    for (workflow, highest, top), rungs in sorted(ladders.items()):
        for (number, agent), step in sorted(rungs.items()):
            if number < highest and step["attempts"]:
                each, basis = _top_attempt(top, rungs.get((highest, top), Counter()), step)
                cost, accepted = step["cost"] / NANO, step["saved"]
                yield Saving(
                    workflow=workflow,
                    rung=number,
                    agent=agent,
                    top=top,
                    accepted=accepted,
                    cost_usd=cost,
                    saved_usd=None if each is None else round(accepted * each - cost, 9),
                    basis=f"It cost {dollars(cost)} and finished {counted(accepted, 'task')}. {basis}",
                )


def _top_attempt(top: str, its: Counter[str], lower: Counter[str]) -> tuple[float | None, str]:
    """What one attempt by the top rung is taken to cost, and why."""
    if not lower["saved"]:
        return 0, f"It spared {top} nothing."
    spared = f"Each spared one attempt by {top}"
    if its["attempts"] and its["cost"]:
        each = its["cost"] / NANO / its["attempts"]
        return each, f"{spared}, at {dollars(each)}: the mean of its {counted(its['attempts'], 'attempt')}."
    usage = Usage(**{name: lower[name] // lower["saved"] for name in Usage.model_fields})
    if not its["attempts"] and usage.total and (tariff := list_price(top.partition(":")[2])):
        return tariff(usage), f"{spared}, at {dollars(tariff(usage))}: the same tokens at its list price."
    return None, f"No cost is known for {top}. It needs an attempt here, and a `price` if it reports none."
