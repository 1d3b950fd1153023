"""A task's turn with one owner: claim it, recover it, drive it, give notice of a handoff, and let go."""

import traceback
from enum import Enum, auto

from orchestrator.journal.commit import Claim
from orchestrator.journal.index import TaskRef
from orchestrator.loop.driver import Driver
from orchestrator.loop.notice import notify
from orchestrator.loop.recorder import Fenced, Recorder
from orchestrator.loop.services import Services
from orchestrator.model import event as e
from orchestrator.model.errors import OrchestratorError, StoreError
from orchestrator.model.status import WORKING
from orchestrator.reports.task_log import task_log
from orchestrator.workspace.secrets import mask

SUSPECT_CRASHES = 2
"""After this many crashes with no progress a task runs alone, so that its neighbours are not blamed."""
MOST_CRASHES = 4
TRACEBACK_FRAMES = 4


class Ending(Enum):
    """How a turn ended."""

    DONE = auto()
    """No runner has anything more to do."""
    STALLED = auto()
    """Paused, or its notice failed: it waits for the next resume."""
    TAKEN = auto()
    """Someone else has it, or has finished it."""
    SUSPECT = auto()
    """It was let go of, to be run alone."""


async def own(services: Services, task: TaskRef, *, alone: bool = True) -> Ending:
    """Drive a task as far as it goes. `alone` says that a crash now could only be this task's doing."""
    commits, owner = services.commits, services.owner
    try:
        claim = await commits.submit(lambda commit: commit.claim(task, owner))
        return await _take_turn(services, claim, alone) if claim else Ending.TAKEN
    except Fenced:
        return Ending.TAKEN
    except BaseException:
        # An orderly stop is no crash. If even this write fails, the next owner will count one.
        released = commits.submit(lambda commit: commit.release(task, owner))
        released.add_done_callback(lambda done: done.exception())
        raise


async def _take_turn(services: Services, claim: Claim, alone: bool) -> Ending:
    recorder, history = Recorder(services.commits, claim), claim.history
    _recover(recorder, claim)
    if history.crashes >= SUSPECT_CRASHES and history.state in WORKING and not alone:
        await recorder.sync(release=True)
        return Ending.SUSPECT
    if claim.from_dead_owner:
        await recorder.sync()
    try:
        await Driver(services, recorder).drive()
    except (Fenced, StoreError):
        raise
    except Exception as error:  # One task's breakage must not stop the others.
        recorder.record(e.Paused(cause="setup", reason=_explain(error)), "pause")
    if history.owes_notice and history.workflow.on_handoff:
        await recorder.sync()
        log = await services.journal.off_loop(task_log, services.journal, claim.task)
        problem = await notify(history.workflow.on_handoff, log.to_json(), services.root)
        recorder.record(e.Notified(handoff=history.handoffs, error=problem))
    await recorder.sync(release=True)
    return Ending.STALLED if history.due else Ending.DONE


def _recover(recorder: Recorder, claim: Claim) -> None:
    history = claim.history
    for name, call in history.calls.items():
        if call.reply is None and not call.lost:
            recorder.record(e.CallLost(call=name, cost_usd=call.started.reserved_usd))
    if claim.from_dead_owner and history.state in WORKING:
        recorder.record(e.Recovered())
        if history.crashes >= MOST_CRASHES:
            reason = f"The runner died {history.crashes} times in a row while this task was {history.state}."
            recorder.record(e.HandedOff(cause="crashes", reason=reason), "hand_off")


def _explain(error: Exception) -> str:
    if isinstance(error, OrchestratorError | OSError):
        return mask(f"{error}\nMend that, then run `orchestrator resume`.")
    details = "".join(traceback.format_exception(error, limit=-TRACEBACK_FRAMES))
    return mask(f"Something broke inside orchestrator. Please report it with these lines:\n{details}")
