import gc

import dj_database_url
import pytest
from django.conf import settings
from django.db import connection

pytest_plugins = [
    "tests.support.bucket",
    "tests.support.services",
    "tests.support.deployment",
    "tests.support.runner",
    "tests.support.telemetry",
]

# `make test` runs these, and whatever has the mark `postgres`, on PostgreSQL. It runs the rest on SQLite.
ABOUT_POSTGRES = [
    "browser/test_digest.py",
    "chaos/test_findings.py",
    "chat_state/test_connections.py",
    "chat_state/test_races.py",
    "live/test_approvals.py",
    "handover/test_races.py",
    "models/test_prepared.py",
]
# These start servers, browsers or Node for each test, or load large SDKs, and get the mark `slow`.
SLOW = [
    "browser",
    "chaos/test_run.py",
    "live/test_react_client.py",
    "demo",
    "messengers/test_crashes.py",
    "messengers/test_demo.py",
    "messengers/test_replying.py",
    "packaging",
    "processes",
    "llm",
    "telemetry/test_crashes.py",
    "upgrade",
]
# Of those, these depend on the database no further than the others show. Even the matrix uses only SQLite.
SQLITE_ONLY = [
    "browser/test_admin.py",
    "browser/test_approvals.py",
    "browser/test_chatting.py",
    "browser/test_content.py",
    "browser/test_conversations.py",
    "browser/test_handover.py",
    "browser/test_markup.py",
    "browser/test_trouble.py",
    "browser/test_visitors.py",
    "demo/test_local_model.py",
    "demo/test_start_up.py",
    "messengers/test_demo.py",
    "messengers/test_replying.py",
    "packaging",
    "llm",
]
# Only `make test-matrix` runs these. They download packages or a model, or repeat others more thoroughly.
MATRIX_ONLY = [
    "admin/test_tenants.py::test_no_page_route_or_action",
    "files/test_erasing.py::test_a_crash_in_the_middle",
    "live/test_react_client.py::test_the_hook_passes_the_sites_own_token",
    "browser/test_conversations.py",
    "handover/test_handing_over.py::test_a_crash_before_any_commit",
    "demo/test_local_model.py",
    "demo/test_shop.py",
    "chaos/test_run.py",
    "live/test_react_client.py::test_overlapping_sends",
    "messengers/test_demo.py",
    "upgrade/test_upgrade.py::test_the_release_deletes",
    "packaging",
    "runtime/turns/test_pydantic_agent.py::test_a_crash_before_any_commit",
    "runtime/turns/test_pydantic_conformance.py",
]

collect_ignore = SQLITE_ONLY if settings.ON_POSTGRES else []
gc.set_threshold(50_000)  # With so much imported, each full collection is slow.


def pytest_itemcollected(item):
    def is_in(places):
        return item.nodeid.removeprefix("tests/").startswith(tuple(places))

    needs_postgres = bool(item.get_closest_marker("postgres"))
    if (needs_postgres or is_in(ABOUT_POSTGRES)) == settings.ON_POSTGRES and not is_in(MATRIX_ONLY):
        item.add_marker("own_database")
    if needs_postgres and not settings.ON_POSTGRES:
        item.add_marker(pytest.mark.skip("TEST_DATABASE=postgres"))
    if is_in(SLOW):
        item.add_marker("slow")
    if "install" in item.fixturenames:  # In one process, so that the dependencies are downloaded once.
        item.add_marker(pytest.mark.xdist_group("installed"))
    elif "standin" in item.fixturenames:  # Likewise, so that the providers' SDKs are imported once.
        item.add_marker(pytest.mark.xdist_group("providers"))


def pytest_collection_finish():
    gc.freeze()  # Hypothesis, pytest and some tests ask for full collections.


@pytest.fixture(scope="session")
def django_db_modify_db_settings(request):
    if settings.ON_POSTGRES:
        server = dj_database_url.parse(request.getfixturevalue("postgres") + "/agents")
        for database in settings.DATABASES.values():
            database.update({key: server[key] for key in ("HOST", "PORT", "USER")})


@pytest.fixture(scope="session")
def django_db_keepdb():
    """The runner's threads stay connected, which PostgreSQL minds. The whole server is thrown away anyway."""
    return settings.ON_POSTGRES


@pytest.fixture(scope="session", autouse=True)
def _flush_quickly():
    """Between tests. Django's own flush costs more than most of them.

    PostgreSQL's TRUNCATE makes new files for every table and index, and `post_migrate` rebuilds every
    permission. So rows are deleted instead, and the content types and permissions stay.
    """
    kept = ("auth_permission", "django_content_type")

    def sql_flush(self, style, tables, **options):
        return [f"DELETE FROM {self.quote_name(table)}" for table in tables if table not in kept]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(connection.ops), "sql_flush", sql_flush)
        patch.setattr("django.core.management.commands.flush.emit_post_migrate_signal", lambda *args: None)
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Some tests log half a surrogate pair, which xdist cannot send between its processes."""
    report = yield
    report.sections = [(name, text.encode(errors="replace").decode()) for name, text in report.sections]
    return report
