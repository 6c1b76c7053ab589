"""Each kind of database that can hold state."""

from contextlib import ExitStack, closing

import pytest

from squall.state.store.database import connect
from squall.state.store.scope import Scope, TaskShare


@pytest.fixture(params=["sqlite", "postgresql", "pgbouncer"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/a folder/state"
    if request.param == "pgbouncer":
        return request.getfixturevalue("pooled")
    return request.getfixturevalue("database").url


@pytest.fixture
def pooled(database, ports):
    with database.pooled(ports.reserve()) as url:
        yield url


@pytest.fixture
def claim(url):
    with ExitStack() as stack:

        def make(task=0, tasks=1, generation=None, namespace="t'", clock=lambda: 0):
            database = stack.enter_context(closing(connect(url)))
            return Scope(database, TaskShare(namespace, "c\0", task, tasks, generation), clock)

        yield make
