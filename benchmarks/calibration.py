"""`calibrate` on two real judges' scores, and on simulated judges whose true error is known.

    python benchmarks/calibration.py DATA

DATA holds gpt-4.jsonl and chatgpt.jsonl; docs/figures.md says where they come from.
"""

import argparse
import random
from collections.abc import Callable
from pathlib import Path

from orchestrator import Orchestrator
from orchestrator.measure.calibration import Scores, best_threshold

JUDGES = ("gpt-4", "chatgpt")
LIMITS = (0.05, 0.3)
SEED, TRIALS, LABELS, LIMIT, CONFIDENCE = 1, 500, 500, 0.05, 0.95
SIMULATED: dict[str, Callable[[int], float]] = {
    "good": lambda score: 0.005 if score >= 50 else 0.6,
    "gradual": lambda score: (1 - score / 100) ** 3,
    "just over the limit": lambda score: 0.051,
}
"""The chance that work with a score is wrong. Scores are spread evenly from 0 to 100."""


def simulate(chance: Callable[[int], float]) -> tuple[int, int]:
    """How many trials gave a threshold, and how many of those broke the promise."""
    dice, found, broken = random.Random(SEED), 0, 0
    for _ in range(TRIALS):
        labels = [(score, dice.random() >= chance(score)) for score in dice.choices(range(101), k=LABELS)]
        threshold = best_threshold(Scores(labels, "a simulated judge"), LIMIT, CONFIDENCE).threshold
        if threshold is not None:
            kept = [chance(score) for score in range(101) if score >= threshold]
            found, broken = found + 1, broken + (sum(kept) / len(kept) > LIMIT)
    return found, broken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    files = [parser.parse_args().data / f"{judge}.jsonl" for judge in JUDGES]
    if missing := [str(file) for file in files if not file.is_file()]:
        parser.error(f"there is no {' or '.join(missing)}")
    for file in files:
        for limit in LIMITS:
            found = Orchestrator().calibrate(file, max_wrong=limit)
            outcome = found.reason or (
                f"{found.wrong} of {found.accepted} wrong, upper bound {found.upper_bound:.1%}"
            )
            print(f"{file.stem}, {found.labels} labels, {limit:.0%}: threshold {found.threshold}. {outcome}")
    for name, chance in SIMULATED.items():
        found, broken = simulate(chance)
        print(f"simulated, {name}: a threshold in {found} of {TRIALS} trials, the limit broken in {broken}")


if __name__ == "__main__":
    main()
