"""Mistakes that would otherwise show only in the middle of a turn, or as a traceback."""

import functools
from datetime import timedelta
from unittest.mock import patch

import pytest
from django.core import checks
from django.utils.functional import cached_property
from pydantic_ai import ToolOutput

from agents_app import Agent, Budget, tool
from agents_app.checks import check_models_and_tools
from agents_app.runtime.definitions import agents


def found(**attributes):
    with patch.dict(agents.classes, clear=True):
        type("Declared", (Agent,), attributes)
        return [(message.id, message.msg) for message in checks.run_checks(tags=["agents"])]


@pytest.mark.parametrize(
    ("name", "value"),
    [("approval_timeout", timedelta(days=1)), ("max_steps", None), ("history_window", "50"), ("budget", 5)],
)
def test_an_attribute_of_the_wrong_type_is_named(name, value):
    [(check, text)] = found(**{name: value})
    assert (check, text.split()[0]) == ("agents_app.E004", f"`{name}`")


def test_a_permission_that_no_model_declares_is_named():
    def needing(permission):
        return tool(name="refund", needs_approval=permission)(lambda self: None)

    [(check, text)] = found(refund=needing("auth.add_gruop"))
    assert (check, "'auth.add_gruop'" in text) == ("agents_app.W011", True)
    assert found(refund=needing("auth.add_group")) == []


@pytest.mark.parametrize("computed", [property, functools.cached_property, cached_property])
@pytest.mark.parametrize("name", ["model", "budget"])
def test_a_value_that_depends_on_the_conversation_is_not_asked_for(name, computed):
    with patch.dict(agents.classes, clear=True):
        type("Declared", (Agent,), {name: computed(lambda self: {"a-customer": None}[self.name])})
        assert check_models_and_tools() == []


def test_sound_attributes_and_the_agents_own_names_pass():
    sound = {"history_window": None, "approval_timeout": 60, "max_steps": property(lambda self: 3)}
    assert found(**sound, budget=(Budget(tokens=1), {"cost": 0.5}), runner="Ada", concurrency="high") == []


@pytest.mark.parametrize(
    ("path", "told"), [(None, []), ("tests.missing.application", ["W005"]), ("no.such.application", ["W005"])]
)
def test_an_asgi_application_that_cannot_be_found_stops_no_command(settings, path, told):
    settings.ASGI_APPLICATION = path
    assert [check.removeprefix("agents_app.") for check, _ in found()] == told


@pytest.mark.parametrize(
    ("name", "value", "check"),
    [
        ("compact_after", "60000", "W021"),
        ("compact_after", 0, "W021"),
        ("compact_after", True, "W021"),
        ("output_type", Agent, "W021"),
        ("output_type", ToolOutput(int), "W021"),
        ("model", lambda self, turn: "test", "E004"),
        ("output_type", "Verdict", "W021"),
        ("get_model", lambda self: "test", "W021"),
        ("get_model", "test", "W021"),
    ],
)
def test_a_wrong_model_option_is_named(name, value, check):
    [(found_check, text)] = found(**{name: value})
    assert (found_check, text.split()[0]) == (f"agents_app.{check}", f"`{name}`")


def test_sound_model_options_and_tools_of_the_same_names_pass():
    assert found(output_type=list[int], compact_after=1000, get_model=lambda self, turn: None) == []
    names = ("output_type", "compact_after", "get_model", "ask")
    assert found(**{name: tool(name=name)(lambda self: "") for name in names}) == []


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("tenants_of", "cannot be imported"),
        (".access.tenants_of", "cannot be imported"),
        ("os.no_such_function", "cannot be imported"),
        ("os.sep", "cannot be called with a request"),
        ("os.getcwd", "cannot be called with a request"),
        ("asyncio.sleep", "is async"),
    ],
)
def test_admin_tenants_must_name_a_function_of_the_request(settings, path, problem):
    settings.AGENTS = {**settings.AGENTS, "ADMIN_TENANTS": path}
    [(check, text)] = found()
    assert (check, problem in text) == ("agents_app.E030", True)
    settings.AGENTS = {**settings.AGENTS, "ADMIN_TENANTS": "os.path.basename"}
    assert found() == []
