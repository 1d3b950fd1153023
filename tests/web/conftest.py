import pytest
from support.web import run_tasks, serving

from orchestrator import Orchestrator


@pytest.fixture
def run():
    return run_tasks(good="Say it right.", first="Guess 100% of it.", second="Guess again.")


@pytest.fixture
def site(run):
    with serving() as site:
        yield site


@pytest.fixture
def store():
    with Orchestrator() as orchestrator:
        yield orchestrator
