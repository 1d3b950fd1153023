"""Time the blast radius of one change in a large made-up project, with the cache cold and warm.

Usage: python benchmarks/blast_radius.py [--files N] [--language python|typescript]
"""

import argparse
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from threading import Event

import yaml

from orchestrator.bundled import CONFIGS
from orchestrator.gate.blast.radius import survey
from orchestrator.model.artifact import FileChange
from orchestrator.model.workflow import BlastRadiusSpec

PER_FOLDER = 50
IMPORTS = 8
FUNCTIONS = 20
WARM_RUNS = 5
TARGET_SECONDS = 1.0
LANGUAGES = {
    "python": (
        "py",
        "from app.p{folder}.m{module} import f{function} as dep{number}\n",
        "\ndef f{number}(value: int) -> int:\n"
        "    total = dep{used}(value) + {number}\n    return total * 2\n\n",
    ),
    "typescript": (
        "ts",
        "import {{ f{function} as dep{number} }} from '../p{folder}/m{module}';\n",
        "\nexport function f{number}(value: number) {{\n"
        "  const total = dep{used}(value);\n  return total * 2;\n}}\n",
    ),
}


def build(root: Path, files: int, language: str) -> list[str]:
    """Each file imports from earlier ones, so a change to an early one reaches nearly all."""
    suffix, an_import, a_function = LANGUAGES[language]
    chance, names = random.Random(0), []
    for index in range(files):
        lines = [
            an_import.format(
                folder=other // PER_FOLDER, module=other, function=chance.randrange(FUNCTIONS), number=n
            )
            for n, other in enumerate(chance.sample(range(index), min(index, IMPORTS)))
        ]
        lines += [a_function.format(number=n, used=n % IMPORTS) for n in range(FUNCTIONS)]
        names.append(f"src/app/p{index // PER_FOLDER}/m{index}.{suffix}")
        (root / names[-1]).parent.mkdir(parents=True, exist_ok=True)
        (root / names[-1]).write_text("".join(lines))
    return names


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=5000)
    parser.add_argument("--language", choices=LANGUAGES, default="python")
    options = parser.parse_args()
    settings = BlastRadiusSpec(**yaml.safe_load((CONFIGS / "rules.yaml").read_text())["blast_radius"])
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        root = Path(scratch) / "project"
        names = build(root, options.files, options.language)
        before = (root / names[0]).read_bytes()
        changes = [FileChange(names[0], before, before.replace(b"* 2", b"* 3"))]
        times = []
        for _ in range(1 + WARM_RUNS):
            start, cpu = time.perf_counter(), time.process_time()
            radius = survey(root, names, changes, settings, Event())
            times.append((time.perf_counter() - start, time.process_time() - cpu))
    warm, warm_cpu = map(statistics.median, zip(*times[1:], strict=True))
    print(f"{len(names):,} files: {len(radius.direct)} direct dependants, {len(radius.transitive):,} in all")
    print(f"cold {times[0][0]:.2f} s ({times[0][1]:.2f} s of CPU)")
    print(f"warm {warm:.2f} s ({warm_cpu:.2f} s of CPU), median of {WARM_RUNS}, target {TARGET_SECONDS} s")
    return int(warm >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
