"""A project on disk, and the radius of a change to it."""

from pathlib import Path
from threading import Event

import yaml

from orchestrator.bundled import CONFIGS
from orchestrator.gate.blast.radius import survey
from orchestrator.model.artifact import FileChange
from orchestrator.model.workflow import BlastRadiusSpec

SETTINGS = BlastRadiusSpec(**yaml.safe_load((CONFIGS / "rules.yaml").read_text())["blast_radius"])


def radius(project, edits):
    """`edits` gives each changed file's new text, or None to delete it."""
    root = Path("project")
    after = {name: text for name, text in (project | edits).items() if text is not None}
    for name, text in after.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    changes = [FileChange(name, _bytes(project.get(name)), _bytes(text)) for name, text in edits.items()]
    return survey(root, list(after), changes, SETTINGS, Event())


def _bytes(text):
    return None if text is None else text.encode()
