"""Small and read-only disks, mounted where only one script sees them."""

import shutil
import subprocess
import sys

import pytest

OWN_MOUNTS = ["unshare", "-rm"]
needs_mounts = pytest.mark.skipif(
    not shutil.which("unshare") or subprocess.run([*OWN_MOUNTS, "true"]).returncode,
    reason="no mount namespace can be made here",
)


def mounted(script):
    """The output of a script with mounts of its own, in which `o` is the program."""
    program = f'o() {{ {sys.executable} -m orchestrator "$@"; }}'
    done = subprocess.run([*OWN_MOUNTS, "sh", "-ec", f"{program}\n{script}"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
