"""What the relays of runners that write JUnit XML share."""

import os
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

_COLOUR = re.compile(rb"\x1b(\[[\d;]*[mK]|\(B)")


def scratch_file(suffix: str) -> Path:
    """A new name, outside the workspace."""
    return Path(os.environ["ORCHESTRATOR_SHIMS"], os.urandom(8).hex() + suffix)


def run_aloud(command: list[str]) -> tuple[int, str]:
    """Give the status of `command` and what it said on standard error, which is passed on as it comes."""
    said = bytearray()
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        for line in process.stderr or ():
            os.write(2, line)
            said += line
    return process.returncode, _COLOUR.sub(b"", said).decode(errors="replace")


def read_xml(path: Path) -> ElementTree.Element | None:
    """None if the runner wrote no whole report."""
    try:
        return ElementTree.fromstring(path.read_text(errors="replace"))
    except (OSError, ElementTree.ParseError):
        return None
