"""A site that is set up wrongly is told so, and how, before it takes any work."""

import os
import subprocess
import sys
from datetime import timedelta
from unittest.mock import patch

import pytest
from celery import current_app
from django.core import checks
from django.core.management import call_command, get_commands
from django.db import connection, connections
from django.test import override_settings

from agents_app import Agent, Budget, tool
from agents_app.checks import refuse_to_start_on_errors
from tests.support.processes import ROOT


def found():
    return [
        f"{m.id} {m.msg} {m.hint}" for m in checks.run_checks(tags=["agents"], include_deployment_checks=True)
    ]


def test_the_test_site_is_sound_and_its_migrations_are_current(db):
    assert found() == []
    call_command("makemigrations", "--check", "--dry-run")


def test_a_process_loads_no_html_parser_until_it_needs_one():
    code = "import sys, tests.site.asgi, agents_app.urls, agents_app.tasks; print(*sys.modules)"
    environment = {**os.environ, "DJANGO_SETTINGS_MODULE": "tests.site.settings"}
    loaded = subprocess.check_output(
        [sys.executable, "-c", code], cwd=ROOT, env=environment, text=True
    ).split()
    assert "agents_app.wire.charsets" in loaded
    assert not {"bs4", "lxml"}.intersection(loaded)


@pytest.mark.parametrize(
    ("agents", "told"),
    [
        ({"MODLE": "test"}, "Did you mean 'MODEL'?"),
        ({"runner": "celery"}, "Did you mean 'RUNNER'?"),
        ({"RUNNER": "rq"}, "'embedded' or 'celery'"),
        ({"LEASE_SECONDS": 0}, "greater than 0"),
        ("openai:gpt", "valid dictionary"),
        ({"RUNNER": " Celery", "MODEL": "test"}, "no shared channel layer"),
        ({}, "No model is chosen"),
    ],
)
def test_a_wrong_setting_is_named(local, agents, told):
    type("Plain", (Agent,), {})
    with override_settings(AGENTS=agents):
        assert any(told in message for message in found())


def test_wrong_agent_attributes_and_tools_are_named(local):
    class Opaque: ...

    class Wrong(Agent):
        message_concurrency = "newest"

        @tool
        def take(self, thing: Opaque): ...

    attribute, described = found()
    assert "`message_concurrency` is 'newest'" in attribute
    assert "'take' cannot be described" in described


@pytest.mark.parametrize(("vendor", "told"), [("sqlite", "'IMMEDIATE'"), ("mysql", "SQLite or PostgreSQL")])
def test_the_database_must_be_fit_for_it(vendor, told):
    with (
        patch.dict(connection.settings_dict, OPTIONS={}),
        patch.object(type(connections["default"]), "vendor", vendor),
    ):
        assert told in found()[0]


def test_the_lossy_channel_layer_is_warned_of(settings):
    settings.CHANNEL_LAYERS = {"default": {"BACKEND": "channels_redis.core.RedisChannelLayer"}}
    assert "RedisPubSubChannelLayer" in found()[0]


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"ROOT_URLCONF": "django.contrib.auth.urls"}, 'include("agents_app.urls")'),
        ({"ASGI_APPLICATION": "django.core.asgi.application"}, "does not call with_agents"),
        ({"USE_TZ": False}, "USE_TZ = True"),
        ({"AGENTS": {"MODEL": "test", "KEEP_EMAILS": timedelta(hours=1)}}, "late retry"),
        ({"AGENTS": {"MODEL": "test", "BUDGET": Budget(cost=1)}}, "No price is known"),
        ({"AGENTS": {"MODEL": "test", "RUNNER": "celery"}}, "CELERY_BROKER_URL"),
    ],
)
def test_a_missed_step_is_warned_of_when_a_server_starts(change, told, caplog):
    with override_settings(**change):
        refuse_to_start_on_errors()
    assert told in caplog.text


def test_eager_tasks_are_warned_of(settings, monkeypatch):
    settings.AGENTS = {"MODEL": "test", "RUNNER": "celery"}
    monkeypatch.setitem(current_app.conf, "task_always_eager", True)
    assert "Eager tasks" in found()[-1]


@pytest.mark.parametrize(
    ("app", "told"), [("django.contrib.staticfiles", "speaks WSGI"), ("daphne", "1 MiB")]
)
def test_a_development_server_that_would_disappoint_is_warned_of(app, told, monkeypatch):
    monkeypatch.setattr("sys.argv", ["manage.py", "runserver"])
    monkeypatch.setitem(get_commands(), "runserver", app)
    (warning,) = found()
    assert told in warning


def test_a_runner_without_its_api_key_refuses_to_start(deployment, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    deployment.agents["MODEL"] = "openai:any"
    with pytest.raises(AssertionError, match="OPENAI_API_KEY"):
        deployment.runner()
    assert deployment.processes[0].popen.returncode != 0
