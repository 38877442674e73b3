import asyncio
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from unittest.mock import Mock, patch

import pydantic_ai
import pytest
from django.contrib.auth.models import Group, User
from django.core.exceptions import PermissionDenied
from pydantic import BaseModel
from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    FunctionToolset,
    ModelRetry,
    PromptedOutput,
    RunContext,
    TextOutput,
    ToolOutput,
)
from pydantic_ai.capabilities import (
    AbstractCapability,
    HandleDeferredToolCalls,
    ModelFallback,
    NativeTool,
    PrepareTools,
)
from pydantic_ai.durable_exec import BaseDurabilityCapability
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse, SystemPromptPart, TextPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.native_tools import WebSearchTool
from pydantic_ai.usage import RequestUsage

from agents_app import Agent, Budget, tool
from agents_app.checks import declarations
from agents_app.checks import pydantic_agents as checks
from agents_app.models import Conversation, ToolCall, TurnStep
from agents_app.runtime.definitions import agents
from agents_app.runtime.tools import pending_calls
from agents_app.runtime.tools.pending_calls import OUTCOME_UNKNOWN
from agents_app.runtime.tools.tool_calls import FAILED, NOT_STORED, TIMED_OUT
from agents_app.runtime.turns import submitting
from agents_app.runtime.turns.pydantic_agent.durability import Durability
from agents_app.runtime.worker.pruning import prune
from agents_app.testing import drain, replay_with_crashes, scripted_model, tool_call
from agents_app.wire.messages import is_tool, text_of

pytestmark = pytest.mark.django_db


class Verdict(BaseModel):
    risk: int


def add(ctx: RunContext, name: str) -> str:
    Group.objects.create(name=f"{name} {Group.objects.count()}")
    return f"{ctx.deps} added {name}"


def refund(amount: int) -> str:
    Group.objects.create(name=f"refund {Group.objects.count()}")
    return f"refunded {amount}"


REFUND = pydantic_ai.Tool(refund, requires_approval=True)


def effects():
    return [name.split()[0] for name in Group.objects.order_by("pk").values_list("name", flat=True)]


def hosting(inner, **attributes):
    return type("Hosted", (Agent,), {"pydantic_agent": inner, **attributes})("c")


def host(*tools, **options):
    return hosting(pydantic_ai.Agent(tools=tools, **options))


def run(agent, *responses, source=None, raise_errors=True):
    with scripted_model(*responses) as model:
        turn = agent.submit_messages("Go", source=source)
        drain(raise_errors=raise_errors)
    turn.refresh_from_db()
    return turn, model.prompts


def go_on(*responses):
    with scripted_model(*responses, strict=True) as model:
        drain()
    return model.prompts


def states(agent):
    return [part["state"] for message in agent.messages for part in message["parts"] if is_tool(part)]


def says(text):
    return FunctionModel(lambda messages, info: ModelResponse([TextPart(text)]), model_name=text)


def test_it_runs_with_its_deps_prompts_and_toolsets_and_is_streamed_and_metered():
    inner = pydantic_ai.Agent(
        system_prompt="Be kind.",
        instructions="Be brief.",
        toolsets=[FunctionToolset([add]), lambda ctx: FunctionToolset([refund])],
    )
    inner.system_prompt(lambda ctx: f"{ctx.deps} has {Group.objects.count()} groups.")
    agent = hosting(inner, get_deps=lambda self, turn: self.name)
    turn, (first, second) = run(agent, ["Wait.", tool_call("add", name="a")], "It is done.")
    assert (first.instructions, first.tools, second.tool_results) == (
        "Be brief.",
        ["add", "refund"],
        ["c added a"],
    )
    assert (turn.result.text, turn.result.output, states(agent)) == (
        "Wait.\n\nIt is done.",
        None,
        ["output-available"],
    )
    assert agent.usage.count() == 2
    assert all(agent.usage.values_list("output_tokens", flat=True))
    _, [later] = run(agent, "Hello.")
    system = [part.content for part in later.messages[0].parts if isinstance(part, SystemPromptPart)]
    assert system == ["Be kind.", "c has 1 groups."]
    assert (later.texts, later.tool_results) == (["Go", "Wait.", "It is done.", "Go"], ["c added a"])


def test_a_typed_result_passes_its_validator_and_clients_see_no_rejected_answer():
    inner = pydantic_ai.Agent(output_type=ToolOutput(Verdict))

    @inner.output_validator
    def cap(verdict):
        if verdict.risk > 10:
            raise ModelRetry("Too high.")
        return Verdict(risk=verdict.risk + 1)

    turn, _ = run(agent := hosting(inner), {"risk": 99}, {"risk": 3})
    assert (turn.result.output, turn.result.text, states(agent)) == (Verdict(risk=4), '{"risk":4}', [])
    assert '"risk":99' not in "".join(turn.chunk_bodies()).replace("\\", "")


def test_the_result_is_what_an_output_function_returns():
    def rate(points: int) -> Verdict:
        return Verdict(risk=points + Group.objects.count())

    def unannotated(points: int):
        return {"points": points}

    agent = host(output_type=[ToolOutput(rate, name="rate"), DeferredToolRequests])
    assert run(agent, tool_call("rate", points=2))[0].result.output == Verdict(risk=2)
    agent = host(output_type=ToolOutput(unannotated, name="rate"))
    assert run(agent, tool_call("rate", points=2))[0].result.output == {"points": 2}


def test_a_text_that_a_validator_rejects_or_rewrites_is_not_shown():
    inner = pydantic_ai.Agent()

    @inner.output_validator
    def censor(text):
        if "secret" in text:
            raise ModelRetry("No.")
        return text.upper()

    turn, _ = run(hosting(inner), "a secret", "fine")
    assert turn.result.text == "FINE"
    assert "secret" not in "".join(turn.chunk_bodies())


def test_each_way_that_a_call_fails_reaches_the_model_and_its_row():
    def picky() -> str:
        raise ModelRetry("Try again.")

    def broken() -> str:
        raise RuntimeError("a secret cause")

    async def slow() -> str:
        await asyncio.Event().wait()

    def odd():
        return object()

    agent = host(picky, broken, pydantic_ai.Tool(slow, timeout=0.01), odd, refund)
    names = ["picky", "broken", "slow", "odd", "refund", "missing"]
    turn, (_, second) = run(agent, [tool_call(name) for name in names], "Sorry.", raise_errors=False)
    told = dict(ToolCall.objects.values_list("tool", "output"))
    assert [told[name] for name in names[:4]] == ["Try again.", FAILED, TIMED_OUT, NOT_STORED]
    assert "amount" in told["refund"]
    assert "Unknown tool" in told["missing"]
    assert (turn.status, states(agent)) == ("completed", ["output-error"] * 6)
    assert len(second.tool_results) == 6
    assert "secret" not in str(second.messages)


def test_what_a_capability_takes_out_of_a_result_is_not_stored():
    class Redact(AbstractCapability):
        async def after_tool_execute(self, ctx, *, call, tool_def, args, result):
            return result.replace("42", "**")

    run(host(refund, capabilities=[Redact()]), tool_call("refund", amount=42), "Done.")
    assert ToolCall.objects.get().output == "refunded **"


def test_limits_on_steps_and_spending_hold():
    agent = hosting(pydantic_ai.Agent(tools=[add]), max_steps=2)
    turn, prompts = run(agent, *[tool_call("add", name="a")] * 3, raise_errors=False)
    assert (turn.status, len(prompts)) == ("error", 2)
    assert "max_steps (2)" in turn.error
    type(agent).budget = Budget(tokens=1)
    turn, prompts = run(agent, "Never.", raise_errors=False)
    assert (turn.status, prompts) == ("error", [])
    assert "budget" in turn.error


def test_a_request_that_fails_is_retried_and_so_is_a_failed_turn(monkeypatch):
    monkeypatch.setattr("agents_app.llm.step.pause_before_retry", lambda error, attempt: 0)
    agent = host(add, output_type=Verdict)
    responses = ModelHTTPError(503, "m"), tool_call("add", name="a"), {"risk": "?"}, {"risk": "?"}
    turn, _ = run(agent, *responses, raise_errors=False)
    assert turn.status == "error"
    assert submitting.retry(turn)
    go_on({"risk": 1})
    assert (turn.wait().output, effects()) == (Verdict(risk=1), ["a"])


def test_a_stranger_gets_only_the_tools_that_allow_it():
    public = pydantic_ai.Tool(add, metadata={"allow_untrusted": True})
    agent = host(public, REFUND, capabilities=[NativeTool(WebSearchTool())])
    calls = [tool_call("add", name="a"), tool_call("refund", amount=1)]
    _, (first, second) = run(agent, calls, "No.", source="email")
    assert (first.tools, first.native_tools, effects()) == (["add"], [], ["a"])
    assert second.tool_results == ["None added a", "Unknown tool name: 'refund'. Available tools: 'add'"]
    assert not agent.approvals


def test_a_stranger_is_not_told_the_names_of_withheld_tools():
    def allow(ctx, definitions):
        return [replace(each, metadata={"allow_untrusted": each.name == "add"}) for each in definitions]

    agent = host(add, REFUND, capabilities=[PrepareTools(allow)])
    _, (first, second) = run(agent, tool_call("missing"), "No.", source="email")
    assert first.tools == ["add"]
    assert "refund" not in str([second.messages, agent.messages])


def test_a_stranger_gets_no_instructions_of_a_withheld_toolset():
    public = FunctionToolset([add], instructions="Add freely.").with_metadata(allow_untrusted=True)
    private = FunctionToolset([refund], instructions="Refund up to 500.")
    made = FunctionToolset([careful], instructions="Take care.")
    agent = host(toolsets=[public.prefixed("a"), private, lambda ctx: made])
    _, (first, second) = run(agent, tool_call("a_add", name="a"), "No.", source="email")
    assert (first.instructions, first.tools, effects()) == ("Add freely.", ["a_add"], ["a"])
    assert "Refund up to" not in str(second.messages)
    assert run(agent, "Yes.")[1][0].instructions == "Add freely.\n\nRefund up to 500.\n\nTake care."


def test_a_stranger_gets_only_the_output_functions_that_allow_it():
    def rate(points: int) -> Verdict:
        return Verdict(risk=points)

    rate.allow_untrusted = True
    outputs = [ToolOutput(refund, name="refund"), ToolOutput(rate, name="rate")]
    inner = pydantic_ai.Agent(output_type=outputs, retries=2)
    inner.output_validator(
        lambda output: Verdict(risk=output.risk + 1) if output == Verdict(risk=2) else output
    )
    tries = [tool_call("refund", amount=1), tool_call("rate"), tool_call("rate"), tool_call("rate", points=2)]
    turn, _ = run(agent := hosting(inner), *tries, source="email")
    assert (turn.result.output, effects()) == (Verdict(risk=3), [])
    assert run(agent, tool_call("refund", amount=1))[0].result.output == "refunded 1"


def publish(text: str) -> str:
    return refund(1)


@pytest.mark.parametrize(
    "spec", [publish, TextOutput(publish), [PromptedOutput([publish]), DeferredToolRequests]]
)
def test_a_strangers_turn_fails_if_no_output_is_left(spec):
    turn, prompts = run(host(output_type=spec), "Hello.", source="email", raise_errors=False)
    assert (turn.status, prompts, effects()) == ("error", [], [])
    assert "allow_untrusted" in turn.error


def test_a_stranger_keeps_the_plain_types_of_a_prompted_output():
    agent = host(output_type=PromptedOutput([publish, Verdict]))
    turn, [prompt] = run(agent, '{"risk": 1}', source="email")
    assert (turn.result.output, "publish" in prompt.instructions) == (Verdict(risk=1), False)


def test_what_nested_agents_use_is_recorded_once_and_counts_towards_the_budget():
    usage = RequestUsage(input_tokens=5000, output_tokens=7, cost=Decimal("0.5"))
    expert = pydantic_ai.Agent(FunctionModel(lambda *_: ModelResponse([TextPart("Yes.")], usage=usage)))

    async def consult(ctx: RunContext, fail: bool = False) -> str:
        answer = await expert.run("Well?", usage=ctx.usage)
        if fail:
            raise RuntimeError
        return answer.output

    def nested():
        return agent.usage.filter(model="nested agents").totals()

    agent = host(consult, output_type=[str, ToolOutput(consult, name="hand_off")])
    calls = [tool_call("consult"), tool_call("consult"), tool_call("consult", fail=True)]
    turn, _ = run(agent, calls, tool_call("hand_off"), raise_errors=False)
    assert (turn.result.text, nested()) == ("Yes.", (4 * 5007, 2))
    type(agent).budget = Budget(tokens=5 * 5007)
    turn, prompts = run(agent, tool_call("consult"), "Never.", raise_errors=False)
    assert (len(prompts), nested().tokens) == (1, 5 * 5007)
    assert "budget" in turn.error


@pytest.mark.parametrize("approved", [True, False])
def test_an_approval_ends_the_turn_and_its_answer_continues_the_reply(approved):
    agent = host(add, REFUND)
    run(agent, [tool_call("add", name="a"), tool_call("refund", amount=5)])
    assert states(agent) == ["output-available", "approval-requested"]
    agent.answer_approval(agent.approvals.get().call_id, approved, user=None)
    [prompt] = go_on("Settled.")
    assert effects() == ["a", "refund"][: 1 + approved]
    assert ("refunded 5" in prompt.tool_results, len(prompt.tool_results)) == (approved, 2)
    assert states(agent) == ["output-available", "output-available" if approved else "output-denied"]
    assert [text_of(message) for message in agent.messages] == ["Go", "Settled."]


def test_a_call_that_is_approved_after_later_messages_runs_and_is_reported():
    agent = host(REFUND)
    run(agent, tool_call("refund", amount=5))
    run(agent, "It is pending.")
    agent.answer_approval(agent.approvals.get().call_id, True, user=None)
    [prompt] = go_on("It went through.")
    assert (effects(), states(agent), prompt.tool_results) == (
        ["refund"],
        ["output-available"],
        ["refunded 5"],
    )
    assert text_of(agent.messages[-1]) == "It went through."


def careful(ctx: RunContext) -> str:
    if not ctx.tool_call_approved:
        raise ApprovalRequired
    return refund(1)


def test_a_tool_may_ask_for_approval_a_permission_or_the_browser():
    def locate() -> str:
        raise CallDeferred

    agent = host(careful, locate, pydantic_ai.Tool(add, metadata={"needs_approval": "auth.add_group"}))
    run(agent, [tool_call("careful"), tool_call("locate"), tool_call("add", name="a")])
    ids = dict(ToolCall.objects.values_list("tool", "call_id"))
    with pytest.raises(PermissionDenied):
        agent.answer_approval(ids["add"], True, user=User.objects.create(username="clerk"))
    agent.answer_approval(ids["add"], False, user=None)
    agent.answer_approval(ids["careful"], True, user=None)
    pending_calls.answer_call(agent, ids["locate"], {"output": "Oslo"}, user=None, auto_continue=True)
    [prompt] = go_on("Done.")
    assert {"refunded 1", "Oslo"} < set(prompt.tool_results)
    assert effects() == ["refund"]


def test_the_agents_own_handler_answers_before_a_person_is_asked():
    def decide(ctx, requests):
        return requests.build_results(
            approvals={c.tool_call_id: c.tool_name == "careful" for c in requests.approvals}
        )

    agent = host(careful, REFUND, capabilities=[HandleDeferredToolCalls(decide)])
    turn, _ = run(agent, [tool_call("careful"), tool_call("refund", amount=5)], "Done.")
    assert (turn.result.text, effects()) == ("Done.", ["refund"])
    assert states(agent) == ["output-available", "output-denied"]


def test_a_cancel_stops_the_run(caplog):
    def give_up() -> None:
        agent.cancel_submission(agent.submissions.get().submission_id)

    agent = host(give_up)
    turn, prompts = run(agent, [tool_call("give_up")] * 2, "Never.")
    assert (turn.status, len(prompts), caplog.text) == ("aborted", 1, "")


def test_text_that_no_database_likes_is_recorded():
    def garble() -> str:
        return "a\0b\ud800"

    turn, _ = run(host(garble), ["c\0d\ud800", tool_call("garble")], "Done.")
    assert (turn.status, ToolCall.objects.get().status) == ("completed", "done")


def test_an_override_may_filter_its_chunks():
    async def on_chat_message(self, turn):
        async for chunk in Agent.on_chat_message(self, turn):
            yield {**chunk, "delta": chunk["delta"].upper()} if "delta" in chunk else chunk

    agent = hosting(pydantic_ai.Agent(tools=[add]), on_chat_message=on_chat_message)
    turn, _ = run(agent, tool_call("add", name="a"), "Done.")
    assert (turn.result.text, states(agent)) == ("DONE.", ["output-available"])


def test_which_model_answers(settings):
    def answer(inner, **attributes):
        turn = hosting(inner, **attributes).submit_messages("Go")
        drain()
        return turn.wait().text

    def refuse(messages, info):
        raise ModelHTTPError(400, "m")

    settings.AGENTS = {**settings.AGENTS, "MODEL": says("setting")}
    own = pydantic_ai.Agent(says("own"))
    assert answer(own) == "own"
    assert answer(pydantic_ai.Agent()) == "setting"
    assert answer(own, model=says("class")) == "class"
    assert answer(own, get_model=lambda self, turn: says("turn")) == "turn"
    assert (
        answer(pydantic_ai.Agent(FunctionModel(refuse), capabilities=[ModelFallback(says("spare"))]))
        == "spare"
    )
    assert own.run_sync("Go").output == "own"


@pytest.mark.parametrize("typed", [False, True])
def test_a_crash_before_any_commit_repeats_nothing_that_finished(typed):
    class Counted(AbstractCapability):
        async def after_run(self, ctx, *, result):
            finished.append(len(result.all_messages()))
            return result

    finished = []
    agent = host(add, REFUND, output_type=Verdict if typed else str, capabilities=[Counted()])
    answer = {"risk": 1} if typed else "All is done."

    def scenario():
        first = ["Let me see.", tool_call("add", name="a")]
        with scripted_model(first, tool_call("refund", amount=5), answer, strict=True) as model:
            agent.submit_messages("Go")
            drain()
            agent.answer_approval(agent.approvals.get().call_id, True, user=None)
            drain()
        unknown = ToolCall.objects.filter(output=OUTCOME_UNKNOWN).count()
        assert ToolCall.objects.filter(status="done").count() == 2 - unknown
        assert 2 - unknown <= len(effects()) == len(set(effects()))
        assert len(model.prompts) <= 4  # Only a request whose response was never committed is made again.
        assert TurnStep.objects.filter(name="model request").count() == 3
        assert text_of(agent.messages[-1]) == "Let me see.\n\n" + ('{"risk":1}' if typed else answer)
        assert agent.submissions.last().result.output == (Verdict(risk=1) if typed else None)
        assert len(states(agent)) == 2

    assert replay_with_crashes(scenario) > 15
    assert len(set(finished)) == 1  # The run that ends has seen the same messages each time.


def test_a_call_whose_result_is_recorded_is_not_made_again():
    """The conformance suite does not count the calls of plain tools."""
    agent = host(add)
    first, _ = run(agent, tool_call("add", name="a"), "Done.")
    second = type(agent)("other").submit_messages("Go")
    first.steps.update(submission=second, reply_steps=0)
    go_on()
    assert (second.wait().text, second.tool_calls.get().output, effects()) == ("Done.", "None added a", ["a"])


def test_steps_are_pruned_and_erased():
    agent = host(add)
    old, _ = run(agent, "One.")
    new, _ = run(agent, "Two.")
    agent.submissions.filter(pk=old.pk).update(finished_at=old.finished_at - timedelta(days=2))
    prune()
    assert [step.submission for step in TurnStep.objects.all()] == [new]
    Conversation.objects.get().delete()
    assert not TurnStep.objects.exists()


@pytest.mark.filterwarnings("ignore:Could not generate return schema")
def test_checks(monkeypatch):
    def problems(value, **attributes):
        with patch.dict(agents.classes, clear=True):
            hosting(value, **attributes)
            return [found.msg for found in [*checks.attributes(), *declarations.models()]]

    inner = pydantic_ai.Agent(says("own"))
    assert problems(inner) == []

    def find(name: str) -> Group: ...

    [problem] = problems(pydantic_ai.Agent(says("own"), output_type=find))
    assert "cannot be stored" in problem
    assert problems("openai:gpt-5", model=says("a")) == ["`pydantic_agent` is a str, and is ignored."]
    assert problems(inner, output_type=Verdict, lookup=tool(refund)) == [
        f"`{name}` has no effect beside `pydantic_agent`." for name in ("output_type", "lookup")
    ]

    class Other(BaseDurabilityCapability):
        engine_spec = Durability.engine_spec
        in_durable_context = False

        def get_durable_operation_backend(self):
            return Durability.get_durable_operation_backend(Mock())

    durable = pydantic_ai.Agent(says("own"), name="other", capabilities=[Other()])
    assert problems(durable) == ["`pydantic_agent` has another durable engine."]
    monkeypatch.delattr(BaseDurabilityCapability, "_find_model_id")
    [problem] = problems(inner)
    assert "_find_model_id" in problem
