"""An agent that was written for version 0.1 may use a name that `Agent` has gained since."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import Group
from django.core import checks
from pydantic_ai import FunctionToolset

from agents_app import Agent, tool
from agents_app.runtime.definitions import agents
from agents_app.testing import drain, scripted_model, tool_call

pytestmark = pytest.mark.django_db

NAMES = [
    *("client_can_delete", "get_client_tenant"),
    *("aread_file", "read_file"),
    *("ahand_over", "hand_back", "hand_over", "handed_over", "reply_as"),
    *("afor_request", "allow_visitors", "authenticate", "for_request"),
    *("allow_feedback", "conversations", "feedback", "give_feedback", "set_title", "title"),
    *("aask", "ask", "compact_after", "get_deps", "get_model", "get_native_tools", "get_toolsets"),
    *("native_tools", "output_type", "progress", "pydantic_agent", "toolsets"),
]


class Exporter:
    pass


def unexpected(self, payload):
    raise AssertionError("It was taken for a hook.")


@pytest.fixture(params=["in the class", "in a mixin after Agent"])
def define(request, monkeypatch):
    monkeypatch.setattr(agents, "classes", {})

    def define(attributes):
        if request.param == "in the class":
            return type("Own", (Agent,), {"model": "test", **attributes})("c")
        return type("Own", (Agent, type("Mixin", (), attributes)), {"model": "test"})("c")

    return define


def run(agent, *responses):
    assert not [found for found in checks.run_checks() if found.is_serious()]
    with scripted_model(*responses, "Done.", strict=True) as model:
        submission = agent.submit_messages("Go")
        drain()
    assert (submission.wait().text, submission.wait().output) == ("Done.", None)
    return model.prompts[-1]


def test_tools(define):
    agent = define({name: tool(name=name)(lambda self, turn: turn) for name in NAMES})
    assert run(agent, [tool_call(name, turn=name) for name in NAMES]).tool_results == NAMES


def test_callbacks(define):
    def named(name):
        def callback(self, _):
            self.update_state(lambda called: [*(called or []), name])

        callback.__name__ = name
        return callback

    agent = define({name: named(name) for name in NAMES})
    for name in NAMES:
        agent.queue(getattr(agent, name))
    run(agent)
    assert agent.state == NAMES


@pytest.mark.parametrize(
    "value",
    [
        "pdf",
        ["a"],
        timedelta(days=30),
        Exporter,
        Group.objects.all(),
        property(lambda self: 1 / 0),
        unexpected,
    ],
    ids=lambda value: type(value).__name__,
)
def test_attributes(define, value):
    agent = define(dict.fromkeys(NAMES, value))
    assert run(agent).tools == []
    assert isinstance(value, property) or all(getattr(type(agent), name) is value for name in NAMES)


def test_a_method_of_its_own_hides_no_toolset_and_supplies_no_deps(define):
    toolsets = [FunctionToolset([lambda: 1]).renamed({"one": "<lambda>"})]
    assert run(define({"toolsets": toolsets, "get_toolsets": unexpected, "get_deps": unexpected})).tools == [
        "one"
    ]


def test_attributes_of_an_instance(define):
    agent = define({})
    for name in NAMES:
        setattr(agent, name, name)
    assert [getattr(agent, name) for name in NAMES] == NAMES
