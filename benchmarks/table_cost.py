"""What classifying a table costs, by the bill of a mock that follows the published prices and caching rules.

python benchmarks/table_cost.py [--rows N] [--before COMMIT] [--hits SHARE]
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))
from support.mock_api import Answer, MockApi  # noqa: E402

INPUT, OUTPUT, READ, WRITE = 2, 10, 0.10, {"5m": 2.5, "1h": 4}
"""Sonnet's dollars for a million tokens."""
SHORTEST_CACHED = 512
BYTES_PER_TOKEN = 3.5
PILOT_ROWS = 20
PHRASES = (
    "The parcel came two days late and the box was dented.",
    "It works exactly as described, and setting it up took five minutes.",
    "Support answered quickly but could not solve my problem.",
    "For this price I had expected sturdier hinges.",
    "I have bought a second one for my sister.",
)
TASK = {
    "id": "review",
    "prompt": "Classify this customer review by its sentiment and by its main topic.",
    "criteria": ["Sarcasm counts as what it means.", "A review that praises and complains is mixed."],
    "each": "reviews.csv",
    "schema": {
        "type": "object",
        "properties": {
            "sentiment": {"enum": ["positive", "negative", "mixed"]},
            "topic": {"enum": ["delivery", "quality", "support", "price"]},
        },
        "required": ["sentiment", "topic"],
    },
}
EXPLANATION = (
    "Both labels fit the review, and the form is right.",
    "The reply is one JSON object with the two required fields, and each value is one that is allowed.",
    "The sentiment follows the criteria, and the topic is the one on which the review spends the most words.",
)


def tokens(value):
    return round(len(value if isinstance(value, str) else json.dumps(value)) / BYTES_PER_TOKEN)


class Model:
    """Passes every row, and keeps the bill. In a batch, only `hits` of the cached prefixes are found."""

    def __init__(self, hits, obeys):
        self.hits, self.obeys, self.bill = hits, obeys, 0.0
        self.cache, self.chance, self.lock = set(), random.Random(1), threading.Lock()

    def __call__(self, seen):
        form = seen.body.get("output_config", {}).get("format")
        text = json.dumps(
            self.verdict(seen, form["schema"]) if seen.is_judge else {"sentiment": "mixed", "topic": "price"}
        )
        blocks = [*seen.body["system"], *seen.messages[0]["content"]]
        marked = max((at + 1 for at, block in enumerate(blocks) if "cache_control" in block), default=0)
        prefix, rest = (
            "".join(block["text"] for block in part) for part in (blocks[:marked], blocks[marked:])
        )
        # The schema of structured output is billed as a part of the system prompt.
        shared, fresh = tokens(prefix) + (tokens(form) if form else 0), tokens(rest)
        batched, read, written = "batches" in seen.path, 0, 0
        with self.lock:
            if shared < SHORTEST_CACHED:
                fresh += shared
            elif prefix in self.cache and (not batched or self.chance.random() < self.hits):
                read = shared
            else:
                written = shared
                self.cache.add(prefix)
            rate = WRITE[blocks[marked - 1]["cache_control"].get("ttl", "5m")]
            micros = fresh * INPUT + tokens(text) * OUTPUT + read * READ + written * rate
            self.bill += micros / 1e6 / (2 if batched else 1)
        return Answer(text, usage=(fresh, tokens(text), read, written))

    def verdict(self, seen, schema):
        short = self.obeys and "under 15 words" in seen.text
        values = {"array": [], "integer": 95, "string": " ".join(EXPLANATION[: 1 if short else 3])}
        return {
            key: values.get(inner["type"], dict.fromkeys(inner.get("properties", ()), 9))
            for key, inner in schema["properties"].items()
        }


class Trial:
    """A project with the table in it, and a server."""

    def __init__(self, folder, rows, model, batch, source=ROOT):
        self.folder, self.model, self.source = Path(tempfile.mkdtemp(dir=folder)), model, source
        chance, agent = random.Random(1), {"use": "sonnet"} | ({"batch": True} if batch else {})
        with (self.folder / "reviews.csv").open("w", newline="") as file:
            reviews = ([n, " ".join(chance.sample(PHRASES, chance.randint(1, 5)))] for n in range(rows))
            csv.writer(file).writerows([["order", "review"], *reviews])
        workflow = {"ladder": [{"worker": agent, "attempts": 2}], "judge": agent}
        (self.folder / "tasks.json").write_text(json.dumps({"workflow": workflow, "tasks": [TASK]}))

    def run(self, *flags):
        """The command's JSON, and what the server billed for it."""
        before, command = (
            self.model.bill,
            [sys.executable, "-m", "orchestrator", "run", "tasks.json", "--json"],
        )
        with MockApi(self.model) as api:
            env = api.env | {"HOME": str(self.folder), "PYTHONPATH": str(self.source), "PATH": os.defpath}
            done = subprocess.run(
                [*command, *flags], cwd=self.folder, env=env, capture_output=True, text=True
            )
        assert done.returncode == 0, done.stderr[-2000:]
        self.batches = [len(batch.requests) for batch in api.batches.values()]
        return json.loads(done.stdout), self.model.bill - before


def main(rows, before, hits):
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", before], cwd=ROOT, capture_output=True, check=True).stdout
        subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
        base = Trial(folder, rows, Model(hits, obeys=True), batch=False, source=folder).run()[1]
        print(f"at {before}: ${base:.3f}")
        for name, batch, obeys in (
            ("without batches", False, True),
            ("with batches", True, True),
            ("with batches, and a judge that is no briefer", True, False),
        ):
            trial = Trial(folder, rows, Model(hits, obeys), batch)
            guess = trial.run("--dry-run")[0]["likely_cost_usd"]
            pilot = trial.run("--limit", str(PILOT_ROWS))[1]
            informed = trial.run("--dry-run")[0]["likely_cost_usd"]
            run, rest = trial.run()
            print(f"{name}: ${pilot + rest:.3f}, {(pilot + rest) / base:.1%}; batches of {trial.batches}")
            print(f"  the run's own figure: {run['cost_usd'] / rest - 1:+.1%} from the bill")
            print(f"  estimate with no history: {guess / (pilot + rest) - 1:+.0%}")
            print(f"  estimate after {PILOT_ROWS} rows: {informed / rest - 1:+.0%}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--before", default="c7e068e", help="the commit to compare with")
    parser.add_argument("--hits", type=float, default=1, help="the share of cache hits in a batch")
    main(**vars(parser.parse_args()))
