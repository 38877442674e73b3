"""One set of servers for the whole folder, since each takes seconds to start. Tests use fresh names."""

from uuid import uuid4

import pytest
from django.contrib.auth import get_user_model
from django.core.management import call_command
from django.db import connection

from tests.live.visitors import Gate, Visitor
from tests.support.deployment import Deployment
from tests.support.services import redis_server


@pytest.fixture(scope="package")
def transactional_db(django_db_setup, django_db_blocker):
    """As pytest-django's, but emptied only once: doing it under running servers could deadlock."""
    with django_db_blocker.unblock():
        yield
        call_command("flush", interactive=False, verbosity=0)


@pytest.fixture(scope="package")
def site(transactional_db, mock_llm, tmp_path_factory):
    """Embedded on SQLite. On PostgreSQL, every turn runs on a Celery worker, which publishes to Redis."""
    folder = tmp_path_factory.mktemp("site")
    site = Deployment(folder, redis_server(folder) if connection.vendor == "postgresql" else None)
    site.agents.update(MODEL=mock_llm, LIVE_TURNS_IN_WEB=False, LEASE_SECONDS=4)
    try:
        if site.redis:
            site.worker()
        yield site
    finally:
        for process in filter(None, [*site.processes, site.redis]):
            process.kill()


@pytest.fixture(scope="package")
def start_web(site):
    def start(**settings):
        usual, site.agents = site.agents, {**site.agents, **settings}
        try:
            return site.web()
        finally:
            site.agents = usual

    return start


@pytest.fixture(scope="package")
def web(start_web):
    return start_web()


@pytest.fixture(scope="package")
def other_web(start_web):
    """A second process, which also checks its sockets often and takes only small requests."""
    return start_web(REAUTHORIZE_SECONDS=0.3, MAX_REQUEST_BYTES=100_000)


@pytest.fixture(autouse=True)
def _show_logs(site):
    """What the servers logged during a test is shown if it fails."""
    before = {process: len(process.output) for process in site.processes}
    yield
    for process in site.processes:
        print(process.output[before.get(process, 0) :][-5000:])


@pytest.fixture
def new_user():
    return lambda **fields: get_user_model().objects.create_user(uuid4().hex, password="first", **fields)


@pytest.fixture
def visit(web):
    """Makes a client of a conversation: anonymous, or with a user's cookies, or with a token."""
    visitors = []

    def visit(agent, user=None, *, on=web, token=None):
        visitors.append(Visitor(on, agent, user, token))
        return visitors[-1]

    yield visit
    for visitor in visitors:
        visitor.leave()


@pytest.fixture
def gate(mock_llm):
    gate = Gate(mock_llm)
    yield gate
    gate.open()
