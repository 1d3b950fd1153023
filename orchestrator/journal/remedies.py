"""Words a pause's remedy, with the commands that work for its run and its store."""

from functools import partial

from orchestrator.journal.location import Location
from orchestrator.model.status import Remedy


def with_remedy(reason: str, remedy: Remedy | None, run: str, store: Location) -> str:
    """A pause's reason, followed by the way on."""
    return f"{reason} {_advice(remedy, run, store)}" if remedy else reason


def _advice(remedy: Remedy, run: str, store: Location) -> str:
    resume = partial(store.command, "resume", run)
    match remedy:
        case "resume":
            return f"Then run `{resume()}`."
        case "reload":
            return f"Then run `{resume('--reload')}`."
        case "budget":
            return f"Run `{resume('--budget', 'USD')}` with more."
        case "wait":
            return f"`{resume('--wait', 'DURATION')}` waits for it."
        case "prune":
            return f"`{store.command('prune')}` removes old runs. Then run `{resume()}`."
        case "judge":
            return (
                f"The work is kept: `{resume()}` asks again, "
                f"and `{resume('--reload')}` takes up another judge."
            )
