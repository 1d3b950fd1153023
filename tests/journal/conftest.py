from contextlib import ExitStack, closing

import pytest

from orchestrator.journal.journal import Journal
from orchestrator.journal.location import Location


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.cluster)])
def store(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "store")
    return request.getfixturevalue("postgres").new_store()


@pytest.fixture
def connect(store):
    """Opens the store anew, as another process would."""
    with ExitStack() as stack:

        def opened(name=store):
            location = Location.find(name)
            return Journal(stack.enter_context(closing(location.open())), location)

        yield opened


@pytest.fixture
def journal(connect):
    return connect()
