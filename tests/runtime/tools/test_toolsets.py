import asyncio
from contextlib import contextmanager
from contextvars import ContextVar

import pytest
from django.contrib.auth.models import Group, User
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from pydantic_ai import CallDeferred, ExternalToolset, FunctionToolset, ModelRetry, RunContext, ToolDefinition
from pydantic_ai.native_tools import WebSearchTool
from pydantic_ai.toolsets import DynamicToolset

from agents_app import Agent, tool
from agents_app.checks import toolsets as checks
from agents_app.models import ToolCall
from agents_app.runtime.tools.pending_calls import OUTCOME_UNKNOWN
from agents_app.runtime.tools.tool_calls import TIMED_OUT
from agents_app.testing import drain, replay_with_crashes, scripted_model, tool_call

pytestmark = pytest.mark.django_db

tenant = ContextVar("tenant")
shop = FunctionToolset(instructions="Prices are in euros.")


@shop.tool
def add(ctx: RunContext, name: str, times: int = 1) -> str:
    Group.objects.create(name=f"{name} {Group.objects.count()}")
    return f"{ctx.deps} in {tenant.get(None)}: {name * times}"


@shop.tool
async def picky(ctx: RunContext) -> str:
    raise ModelRetry(f"Try again ({ctx.retry}).")


@shop.tool_plain
def broken() -> str:
    raise RuntimeError("a secret cause")


def agent_with(*toolsets, **attributes):
    return type("Stocked", (Agent,), {"toolsets": list(toolsets), **attributes})("c")


def run(agent, *responses, source=None, raise_errors=True):
    with scripted_model(*responses) as model:
        agent.submit_messages("Go", source=source)
        drain(raise_errors=raise_errors)
    return model.prompts


def test_a_toolset_gets_deps_context_and_the_orm_and_its_calls_are_recorded():
    @contextmanager
    def context(self):
        token = tenant.set("acme")
        yield
        tenant.reset(token)

    agent = agent_with(shop, instructions="Be brief.", context=context, get_deps=lambda self, turn: self.name)
    first, second = run(agent, tool_call("add", name="a", times="2"), "Done.")
    assert (first.tools, first.instructions) == (
        ["add", "picky", "broken"],
        "Be brief.\n\nPrices are in euros.",
    )
    assert second.tool_results == ["c in acme: aa"]
    assert (ToolCall.objects.get().status, Group.objects.count()) == ("done", 1)


def test_the_model_is_told_of_retries_and_bad_arguments_but_not_of_causes():
    calls = [tool_call("picky"), tool_call("picky"), tool_call("add"), tool_call("broken")]
    run(agent_with(shop), calls, "Done.", raise_errors=False)
    assert [call.output for call in ToolCall.objects.order_by("pk")] == [
        "Try again (0).",
        "Try again (1).",
        "The arguments are not valid. name: Field required",
        "The tool failed.",
    ]


def test_a_stranger_gets_only_what_is_allowed():
    public = (
        FunctionToolset([lambda: "open"]).renamed({"hours": "<lambda>"}).with_metadata(allow_untrusted=True)
    )
    agent = agent_with(shop, public, native_tools=[WebSearchTool()])
    first, second = run(agent, [tool_call("add", name="a"), tool_call("hours")], "Done.", source="email")
    assert (first.tools, first.native_tools, first.instructions) == (["hours"], [], "")
    assert (second.tool_results, Group.objects.count()) == (["There is no such tool.", "open"], 0)
    assert run(agent, "Hello.")[0].native_tools == ["web_search"]


@pytest.mark.parametrize("approved", [True, False])
@pytest.mark.parametrize(
    "guarded",
    [
        shop.approval_required(lambda ctx, definition, arguments: arguments["times"] > 1),
        FunctionToolset([shop.tools["add"].function], requires_approval=True),
        shop.with_metadata(needs_approval=True),
    ],
    ids=["wrapper", "option", "metadata"],
)
def test_each_way_to_ask_for_approval_waits_for_a_person(guarded, approved):
    agent = agent_with(guarded)
    run(agent, tool_call("add", name="a", times=2))
    assert (agent.messages[-1]["parts"][-1]["state"], Group.objects.count()) == ("approval-requested", 0)
    with scripted_model("Done."):
        assert agent.answer_approval(agent.approvals.get().call_id, approved, user=None)
        drain()
    assert (Group.objects.count(), agent.messages[-1]["parts"][-1]["text"]) == (int(approved), "Done.")


def test_an_approval_may_need_a_permission():
    agent = agent_with(shop.with_metadata(needs_approval="auth.add_group"))
    run(agent, tool_call("add", name="a"))
    with pytest.raises(PermissionDenied):
        agent.answer_approval(agent.approvals.get().call_id, True, user=User.objects.create(username="ada"))


def test_self_approval_may_be_forbidden():
    agent = agent_with(shop.with_metadata(needs_approval=True, allow_self_approval=False))
    type(agent).create("c", owner=User.objects.create(username="ada"))
    run(agent, tool_call("add", name="a"))
    with pytest.raises(PermissionDenied, match="your own request"):
        agent.answer_approval(agent.approvals.get().call_id, True, user=agent.owner)


def test_an_external_tool_waits_for_the_browser():
    run(agent_with(ExternalToolset([ToolDefinition(name="locate")])), tool_call("locate"))
    assert ToolCall.objects.get().status == "needs_result"


def test_a_deferred_call_waits_for_the_browser():
    def later():
        raise CallDeferred

    run(agent_with(FunctionToolset([later])), tool_call("later"))
    assert ToolCall.objects.get().status == "needs_result"


def test_a_toolsets_own_timeout_leaves_the_outcome_unknown():
    async def hang():
        await asyncio.Event().wait()

    run(agent_with(FunctionToolset([hang], timeout=0.01)), tool_call("hang"), "Sorry.", raise_errors=False)
    assert ToolCall.objects.get().output == TIMED_OUT


def test_tools_are_listed_again_for_each_request():
    agent = agent_with(shop.filtered(lambda ctx, definition: definition.name == "add" or ctx.run_step > 1))
    first, second = run(agent, tool_call("add", name="a"), "Done.")
    assert (first.tools, second.tools) == (["add"], ["add", "picky", "broken"])


def test_no_crash_repeats_a_call():
    agent, outcomes = agent_with(shop), set()

    def scenario():
        run(agent, tool_call("add", name="a"), "Done.")
        assert Group.objects.count() <= 1
        outcomes.add(ToolCall.objects.get().output)

    replay_with_crashes(scenario)
    assert outcomes == {"None in None: a", OUTCOME_UNKNOWN}


def test_mistakes_in_a_turn_name_the_fix():
    with pytest.raises(ImproperlyConfigured, match=r"Two tools are called 'add'.*prefixed"):
        run(agent_with(shop, add=tool(name="add")(lambda self: 1)))


@pytest.mark.parametrize(
    ("name", "value", "fix"),
    [
        ("toolsets", shop, "must be a list"),
        ("toolsets", ["https://example.com/mcp"], "MCPToolset("),
        ("toolsets", [WebSearchTool()], "belongs in `native_tools`"),
        ("toolsets", lambda self: [], "get_toolsets(self, turn)"),
        ("native_tools", [WebSearchTool], "WebSearchTool(...)"),
        ("native_tools", [shop], "belongs in `toolsets`"),
        ("get_toolsets", lambda self: [], "def get_toolsets(self, turn)"),
        ("get_deps", {}, "def get_deps(self, turn)"),
    ],
)
def test_a_wrong_value_is_checked_and_breaks_no_turn(name, value, fix):
    agent = agent_with(**{name: value}) if name != "toolsets" else type("Own", (Agent,), {name: value})("c")
    (warning,) = [found for found in checks.attributes() if found.obj is type(agent)]
    assert fix in warning.msg
    assert run(agent, "Hello.")[0].tools == []


def test_the_new_names_get_no_warning_as_tools():
    names = ["get_deps", "get_toolsets", "native_tools", "toolsets"]
    own = type("Own", (Agent,), {name: tool(name=name)(lambda self, turn: 1) for name in names})
    assert not [found for found in checks.attributes() if found.obj is own]


def test_a_tool_that_has_used_up_its_retries_is_offered_no_more():
    def fussy(ctx: RunContext, good: bool) -> str:
        if not good:
            raise ModelRetry(f"Last: {ctx.last_attempt}")
        return "Good."

    calls = [tool_call("fussy", good=good) for good in (False, True, False, False)]
    prompts = run(agent_with(FunctionToolset([fussy], max_retries=1)), *calls, "Sorry.")
    assert [prompt.tools for prompt in prompts] == [["fussy"]] * 4 + [[]]
    assert prompts[-1].tool_results == ["Last: False", "Good.", "Last: False", "Last: True"]
    unlimited = run(agent_with(FunctionToolset([fussy])), *[calls[0]] * 3, "Sorry.")[-1]
    assert (unlimited.tools, unlimited.tool_results[-1]) == (["fussy"], "Last: False")


def test_a_dynamic_toolsets_function_may_use_the_orm():
    agent = agent_with(DynamicToolset(lambda ctx: None if Group.objects.exists() else shop))
    first, second = run(agent, tool_call("add", name="a"), "Done.")
    assert ("add" in first.tools, second.tools) == (True, [])
