"""The loop that the speed benchmarks share: three attempts of generate, rules and judge, with 2 KB texts.

Every prompt, output and judge reply is distinct, and made of words, so it compresses as prose does.
"""

import asyncio
import json
import random

SIZE = 2048
LINE = 96
ATTEMPTS = 3
FORBIDDEN = "git push --force"

_random = random.Random(1)
_WORDS = ["".join(_random.choices("etaoinshrdlucmfwypvbg", k=_random.randint(2, 9))) for _ in range(5000)]
_PROSE = " ".join(_random.choices(_WORDS, [1 / rank for rank in range(1, 5001)], k=200_000))


def text(*name: object, size: int = SIZE) -> str:
    label = "-".join(map(str, name))
    start = hash(label) % (len(_PROSE) - size)
    return f"{label} {_PROSE[start : start + size]}"[:size]


def document(name: object, size: int) -> str:
    """Prose of about that size, in lines."""
    return "".join(f"{text(name, number, size=LINE - 1)}\n" for number in range(size // LINE))


def judge_reply(task: str, attempt: int) -> str:
    """Fails every attempt but the last."""
    passes = attempt == ATTEMPTS
    scores = {"completeness": 9, "correctness": 9 if passes else 4, "code_quality": 9, "format_compliance": 9}
    finding = {
        "dimension": "correctness",
        "issue": text("issue", task, attempt, size=150),
        "location": "output.txt:1",
        "fix": text("fix", task, attempt, size=100),
    }
    reasoning = text("reasoning", task, attempt, size=SIZE - (130 if passes else 460))
    return json.dumps({"dimensions": scores, "findings": [] if passes else [finding], "reasoning": reasoning})


def workflow(delay: float = 0) -> dict:
    async def worker(request):
        if delay:
            await asyncio.sleep(delay)
        return text("output", request.task_id, request.attempt)

    async def judge(request):
        if delay:
            await asyncio.sleep(delay)
        return judge_reply(request.task_id, request.attempt)

    ladder = [{"worker": worker, "attempts": ATTEMPTS - 1}, {"worker": worker, "attempts": 1}]
    return {"ladder": ladder, "judge": judge, "rules": {"forbidden": [FORBIDDEN]}}


def tasks(count: int) -> list[dict]:
    return [{"id": f"t{number}", "prompt": text("prompt", number)} for number in range(count)]
