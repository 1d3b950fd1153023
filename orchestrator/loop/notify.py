"""Tells a workflow's notifiers of handoffs, questions, pauses and a run's end, and records who has heard."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from orchestrator.journal.index import RunRef
from orchestrator.journal.journal import Journal
from orchestrator.loop.recorder import Recorder
from orchestrator.loop.services import Services
from orchestrator.model.base import digest
from orchestrator.model.errors import SetupError
from orchestrator.model.event import Notified, events_of
from orchestrator.model.status import State
from orchestrator.model.workflow import Notifier
from orchestrator.reports.notices import end_notice, task_notice
from orchestrator.system.recipients import Notice, address, send


async def tell_of_task(services: Services, recorder: Recorder) -> None:
    """Send what a handed-off or paused task still owes. Each delivery is recorded before the next begins."""
    history, journal = recorder.history, services.journal
    if not (unheard := history.unheard):
        return
    await recorder.sync()
    _learn_secrets(history.workflow.notifiers)
    notice = await journal.off_loop(task_notice, journal, recorder.task, history)
    for notifier in unheard:
        key, target = notifier.key, notifier.target if notifier in history.workflow.notify else None
        if history.state is State.PAUSED:
            # A spent budget pauses every task, and one message says so.
            shared = key, history.cause
            async with services.pause_lock:
                if shared not in services.pauses_told:
                    services.pauses_told[shared] = await _send(notice, notifier, services.root)
            problem = services.pauses_told[shared]
            event = Notified(to=key, target=target, mark=history.pause_mark, error=problem)
        else:
            problem = await _send(notice, notifier, services.root)
            event = Notified(to=key, target=target, handoff=history.handoffs, error=problem)
        recorder.record(event)
        await recorder.sync()


async def tell_of_end(journal: Journal, run: RunRef, root: Path) -> None:
    """If the run has gone as far as it can, tell those who have not yet heard of this end of it."""
    mark, unheard = await journal.off_loop(_unheard_of_end, journal, run)
    if not unheard:
        return
    lease = ExitStack()
    try:
        owner = await journal.off_loop(lease.enter_context, journal.database.ownership())
        if not await journal.off_loop(journal.commit, lambda commit: commit.claim_end(run, owner)):
            return
        mark, unheard = await journal.off_loop(_unheard_of_end, journal, run)
        _learn_secrets(unheard)
        notice = await journal.off_loop(end_notice, journal, run, mark)
        for notifier in unheard:
            problem = await _send(notice, notifier, root)
            event = Notified(to=notifier.key, target=notifier.target, mark=mark, error=problem)
            await journal.off_loop(_note, journal, run, event)
    finally:
        await journal.off_loop(lease.close)


def _unheard_of_end(journal: Journal, run: RunRef) -> tuple[str, list[Notifier]]:
    """What tells this end from the run's others, and who is still to hear of it."""
    if journal.index.has_work_left(run) or not (stored := journal.index.end_notifiers(run)):
        return "", []
    notifiers = {each.key: each for each in map(Notifier.model_validate, stored)}
    mark = digest(repr(journal.index.work_done(run)))[:12]
    sent = events_of(Notified, journal.entries(run))
    heard = {each.to for each in sent if each.mark == mark and not each.error}
    return mark, [notifier for key, notifier in notifiers.items() if key not in heard]


def _note(journal: Journal, run: RunRef, event: Notified) -> None:
    journal.commit(lambda commit: commit.note_run(run, event))


def _learn_secrets(notifiers: Iterable[Notifier]) -> None:
    """A variable is masked once it has been read, and one notifier's must not reach another."""
    for notifier in notifiers:
        with suppress(SetupError):
            address(notifier.target)


async def _send(notice: Notice, notifier: Notifier, root: Path) -> str | None:
    folder = root / notifier.dir
    return await send(notice, notifier.target, folder if folder.is_dir() else root)
