"""Time the reading of a judge's reply: ordinary ones, and hostile ones at 1 MB and at 10 MB.

Usage: python benchmarks/reply_reader.py
"""

import json
import sys
import time
from contextlib import suppress

import yaml

from orchestrator.bundled import CONFIGS
from orchestrator.gate.judge.formats import format_of
from orchestrator.gate.judge.replies import InvalidReply
from orchestrator.model.workflow import RubricSpec

RUBRIC = RubricSpec(**yaml.safe_load((CONFIGS / "rubrics" / "evaluator.yaml").read_text()))
FORMAT = format_of(RUBRIC)
CLEAN = json.dumps({"dimensions": dict.fromkeys(RUBRIC.dimensions, 9), "findings": [], "reasoning": "Sound."})
ORDINARY = {"plain JSON": CLEAN, "fenced, after prose": f"My view of {{it}}:\n```json\n{CLEAN}\n```"}
HOSTILE = ("{", "}", "{}", '{"', '{"a":', '{"a":1}', '{"a":x', "{/*", "<think></think>", "\\")
MEGABYTE = 1_000_000
MAX_GROWTH = 30
"""For ten times the input. Linear time gives 10, and quadratic 100."""
NOISE_SECONDS = 0.005


def cpu_seconds(reply: str, times: int = 1) -> float:
    start = time.process_time()
    for _ in range(times):
        with suppress(InvalidReply):
            FORMAT.read(reply)
    return (time.process_time() - start) / times


def main() -> int:
    FORMAT.read(CLEAN)
    for name, reply in ORDINARY.items():
        print(f"{name:<20} {cpu_seconds(reply, 2000) * 1e6:6.0f} µs")
    linear = True
    for unit in HOSTILE:
        small, large = (cpu_seconds(unit * (size * MEGABYTE // len(unit))) for size in (1, 10))
        linear &= large <= MAX_GROWTH * max(small, NOISE_SECONDS)
        print(f"{unit:<20} {small:6.3f} s for 1 MB, {large:6.3f} s for 10 MB")
    return int(not linear)


if __name__ == "__main__":
    sys.exit(main())
