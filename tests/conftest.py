"""Every test runs in a scratch folder, with a scratch HOME and none of the machine's own settings."""

import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from support import forked
from support.servers import Postgres

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

GIT_IDENTITY = {
    "GIT_AUTHOR_NAME": "test",
    "GIT_AUTHOR_EMAIL": "test@example.invalid",
    "GIT_COMMITTER_NAME": "test",
    "GIT_COMMITTER_EMAIL": "test@example.invalid",
    "GIT_CONFIG_NOSYSTEM": "1",
}
MACHINE_ENV = dict(os.environ)
RUSTUP_HOME = os.environ.get("RUSTUP_HOME") or str(Path.home() / ".rustup")
TOOLS = Path(__file__).parents[1] / ".tools"
SECRET_RULES = TOOLS / "secret-rules"


@pytest.fixture(autouse=True)
def clean_environment(request, tmp_path, tmp_path_factory, monkeypatch):
    toolchains = request.node.get_closest_marker("toolchains")
    folders = [Path(sys.executable).parent, *([TOOLS / "bin"] if toolchains else []), os.environ["PATH"]]
    path = os.pathsep.join(map(str, folders))
    for name in list(os.environ):
        if not name.startswith("PYTEST_"):
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    for name, value in {"PATH": path, "HOME": str(home), "LANG": "C.UTF-8", **GIT_IDENTITY}.items():
        monkeypatch.setenv(name, value)
    # The pytest that a check starts would spend a third of its time loading this suite's plugins.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    # The secret scanner's rules take seconds to compile, and each test has a new cache folder.
    monkeypatch.setenv("KF_RULE_CACHE_DIR", str(SECRET_RULES))
    if toolchains:  # rustup finds its compilers through the real HOME.
        monkeypatch.setenv("RUSTUP_HOME", RUSTUP_HOME)
    monkeypatch.chdir(tmp_path)
    yield
    for process in list(forked.running):
        process.kill()
        process.communicate()


def pytest_collection_finish():
    """Spare the collector from walking through every imported module again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture
def installer_environment():
    """The variables that let pip and npm reach this machine's package index."""
    wanted = ("PIP_", "NPM_CONFIG_", "SSL_CERT", "REQUESTS_CA", "NODE_EXTRA_CA", "HTTP_PROXY", "HTTPS_PROXY")
    return {name: value for name, value in MACHINE_ENV.items() if name.upper().startswith(wanted)}


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server
