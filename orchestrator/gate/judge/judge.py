"""Asks the judge until its reply is valid. A judge that breaks gives neither a pass nor a fail."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from io import BytesIO

from orchestrator.agents.backend import Backend
from orchestrator.gate.computing import computed
from orchestrator.gate.judge.descriptions import kind_of
from orchestrator.gate.judge.follow_up import follow_up_parts, with_open_findings
from orchestrator.gate.judge.formats import Format, Judgement, format_of
from orchestrator.gate.judge.listings import listing
from orchestrator.gate.judge.prompt import (
    CLOSING,
    evidence_parts,
    quoted_parts,
    row_parts,
    system_prompt,
    task_parts,
    work_parts,
)
from orchestrator.gate.judge.replies import CutOff, InvalidReply
from orchestrator.model.agent import Image, Prompt, Reply
from orchestrator.model.artifact import FileChange
from orchestrator.model.errors import NeedsPerson, Pause, SetupError
from orchestrator.model.grade import Evidence, Submission
from orchestrator.model.task import ArtifactType, TaskSpec
from orchestrator.model.text import excerpt, image_type, one_line, readable
from orchestrator.model.workflow import WorkflowSpec
from orchestrator.toolchains.roles import is_lock_file

Ask = Callable[[Prompt], Awaitable[Reply]]

REASKS = 2
ROOM_GROWTH = 2
MAX_CHARACTERS = 3_000_000
"""About what the largest context holds. A judge with a smaller one says so itself."""
WIDEST_CHARACTER = 4
"""In bytes."""
MAX_IMAGES = 100
MAX_IMAGE_BYTES = 20_000_000
MAX_SIDE = 8000
FEW_IMAGES = 20
MAX_SIDE_OF_MANY = 2000
DETAIL_LIMIT = 300

_NO_VERDICT = {"timed_out": "it took too long", "refused": "it was a refusal"}
_SMALLER = "Review it yourself, or split the task."


@dataclass(frozen=True, slots=True)
class Judge:
    """Asks an agent to score a submission against the workflow's rubric."""

    ask: Ask
    backend: Backend

    async def review(self, submission: Submission, evidence: Evidence) -> Judgement:
        """Get a valid judgement. Raises Pause if none comes, and NeedsPerson if none is possible."""
        task, workflow, changes = submission.task, submission.workflow, submission.changes
        earlier = submission.earlier
        reply_format, _ = _format_and_system(workflow, kind_of(task), task.row is not None, bool(earlier))
        _require_at_most(sum(map(_fewest_characters, changes)), MAX_CHARACTERS, "characters")
        texts, listings = await computed(changes, _read, changes)
        images, unseen = _images(task, changes, texts, self.backend.sees_images)
        work = (*work_parts(submission.artifact, listings, unseen), *evidence_parts(task, evidence))
        if earlier:
            work += tuple(await computed((*earlier.changes, *changes), follow_up_parts, earlier, changes))
        prompt = replace(judge_prompt(task, workflow, (*work, CLOSING), bool(earlier)), images=images)
        _require_fit(prompt)
        if images and self.backend.refuses_long_images:
            _require_short_sides(images)
        # Lines of the work are compared without their margin, which would break up a planted verdict.
        sources = [*texts.values(), *quoted_parts(task, workflow), *work]
        judgement = await _ask_until_valid(
            prompt, lambda reply: with_open_findings(reply_format.read(reply, sources), earlier), self.ask
        )
        return replace(judgement, unseen=unseen) if unseen else judgement


def judge_prompt(
    task: TaskSpec, workflow: WorkflowSpec, work: Sequence[str], follows_up: bool = False
) -> Prompt:
    """The prompt around `work`. What the rows of a table share is in the system prompt, which is cached."""
    reply_format, system = _format_and_system(workflow, kind_of(task), task.row is not None, follows_up)
    given = tuple(task_parts(task, workflow))
    if task.row is None:
        return Prompt((*given, *work), system, schema=reply_format.schema)
    return Prompt((*row_parts(task), *work), "\n\n".join((system, *given)), schema=reply_format.schema)


@lru_cache(maxsize=64)
def _format_and_system(
    workflow: WorkflowSpec, kind: ArtifactType, is_row: bool, follows_up: bool
) -> tuple[Format, str]:
    if workflow.rubric.format == "evaluator" and not workflow.rubric.dimensions:
        raise SetupError(f"The rubric {workflow.rubric.name} has nothing to score. Give it `dimensions`.")
    reply_format = format_of(workflow.rubric, is_brief=is_row, follows_up=follows_up)
    return reply_format, system_prompt(workflow, reply_format, kind)


def _read(changes: Sequence[FileChange]) -> tuple[dict[str, str], list[str]]:
    """The new text of each file that is not binary, and the listing of every file."""
    texts = {each.path: text for each in changes if (text := readable(each.after or b"")) is not None}
    return texts, [listing(each) for each in changes]


def _fewest_characters(change: FileChange) -> int:
    """A lower bound on the length of its listing, which would take several times its memory to make."""
    after = change.after or b""
    if len(after) <= MAX_CHARACTERS or b"\0" in after or image_type(after) or is_lock_file(change.path):
        return 0
    return max(0, len(after) // WIDEST_CHARACTER - after.count(b"\r") - len(change.before or b""))


def _images(
    task: TaskSpec, changes: Sequence[FileChange], texts: dict[str, str], sees_images: bool
) -> tuple[tuple[Image, ...], tuple[str, ...]]:
    """The images to send, and the files of the work that the judge will know by name alone."""
    binary = {one_line(each.path): each.after or b"" for each in changes if each.path not in texts}
    work = {
        name: Image(f"the work: {name}", kind, data)
        for name, data in binary.items()
        if (kind := image_type(data))
    }
    reference = task.reference or b""
    wanted = [Image("the reference", kind, reference)] if (kind := image_type(reference)) else []
    only_binary = bool(binary) and not any(text.strip() for text in texts.values())
    if not sees_images and (wanted or (work and (only_binary or task.type == "screenshot"))):
        raise SetupError(
            f"The judge cannot see images, and the verdict depends on {[*work.values(), *wanted][0].label}. "
            "Use one that can (`anthropic:`, `openai:`, `claude-code:`), or describe the image in text.",
        )
    if only_binary and not work:
        names = excerpt(", ".join(binary), DETAIL_LIMIT)
        raise NeedsPerson(
            "ungraded", f"The work is binary, so no judge can read it: {names}. Review it yourself."
        )
    sent = work if sees_images else {}
    return (*sent.values(), *wanted), tuple(name for name in binary if name not in sent)


def _require_fit(prompt: Prompt) -> None:
    _require_at_most(sum(map(len, (prompt.system, *prompt.parts))), MAX_CHARACTERS, "characters")
    _require_at_most(len(prompt.images), MAX_IMAGES, "images")
    _require_at_most(sum(len(image.data) for image in prompt.images), MAX_IMAGE_BYTES, "bytes of images")


def _require_at_most(size: int, limit: int, unit: str) -> None:
    if size > limit:
        reason = f"The work is too large for the judge: {size:,} {unit} or more, and the limit is {limit:,}."
        raise NeedsPerson("too_large", f"{reason} {_SMALLER}")


def _require_short_sides(images: Sequence[Image]) -> None:
    import imagesize  # type: ignore[import-untyped]

    limit = MAX_SIDE if len(images) <= FEW_IMAGES else MAX_SIDE_OF_MANY
    for image in images:
        if (side := max(imagesize.get(BytesIO(image.data)))) > limit:
            among = f" among more than {FEW_IMAGES} images" if limit < MAX_SIDE else ""
            reason = f"has a side of {side:,} pixels, and the limit{among} is {limit:,}"
            raise NeedsPerson("too_large", f"Too large for the judge: {image.label} {reason}. Scale it down.")


async def _ask_until_valid(first: Prompt, read: Callable[[str], Judgement], ask: Ask) -> Judgement:
    prompt, reason = first, ""
    for _ in range(1 + REASKS):
        reply = await ask(prompt)
        try:
            return read(_finished(reply))
        except InvalidReply as invalid:
            reason = str(invalid)
            again = (
                f"Your last reply could not be used: {reason}. Send one whole JSON object in the form given."
            )
            room = prompt.room * ROOM_GROWTH if isinstance(invalid, CutOff) else prompt.room
            prompt = replace(first, parts=(*first.parts, again), room=room)
    raise Pause(
        "judge",
        f"The judge gave no valid verdict in {1 + REASKS} replies. It was told of the last: {reason}.",
        "judge",
    )


def _finished(reply: Reply) -> str:
    """The text of a reply that ended normally. Any other reply raises, however good its start."""
    if reply.stop == "end":
        return reply.text
    detail = f" ({excerpt(reply.detail, DETAIL_LIMIT)})" if reply.detail else ""
    if reply.stop == "too_large":
        raise NeedsPerson("too_large", f"The work is too large for the judge{detail}. {_SMALLER}")
    if reply.stop == "cut_off":
        raise CutOff("it was cut off at the token limit")
    raise InvalidReply(_NO_VERDICT.get(reply.stop, "it ended without an answer") + detail)
