"""`output_type` and `ask`."""

from dataclasses import dataclass
from datetime import date
from uuid import UUID, uuid4

import pytest
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from pydantic import BaseModel, Field, field_validator
from pydantic_ai import Agent as PydanticAgent
from pydantic_ai import FunctionToolset, NativeOutput, PromptedOutput, ToolOutput
from pydantic_ai.native_tools import WebSearchTool

from agents_app import Agent, Budget, tool
from agents_app.exceptions import IncompleteReply, InvalidOutput, OverBudget
from agents_app.llm import providers
from agents_app.testing import (
    citation,
    drain,
    native_call,
    replay_with_crashes,
    scripted_model,
    tool_call,
    typed_output,
)
from tests.llm.clerk import Clerk, parts
from tests.llm.standins.script import Call, Cut, Failure, Refusal, Search, Text


class Verdict(BaseModel):
    urgency: int = Field(le=5)


class Ticket(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    due: date = Field(validation_alias="dueOn", serialization_alias="due_date")
    assignee: str

    @field_validator("assignee")
    @classmethod
    def exists(cls, name):
        if not User.objects.filter(username=name).exists():
            raise ValueError("No such user.")
        return name


@dataclass
class Tree:
    children: list["Tree"]


class Judge(Agent):
    model = "test"
    output_type = Verdict

    @tool
    def look_up(self) -> str:
        return "On fire."

    def on_chat_response(self, result):
        self.set_state(repr(result.output))


def run(agent, *responses, **options):
    with scripted_model(*responses, **options) as model:
        submission = agent.submit_messages("Judge this.")
        drain(raise_errors=False)
    return submission.wait(), model


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        (bool, False),
        (list[Verdict], [Verdict(urgency=1)]),
        ([Verdict, int], 7),
        (Verdict | None, None),
        (dict[str, int], {}),
        (Tree, Tree([Tree([])])),
        (NativeOutput(Verdict), Verdict(urgency=1)),
        (PromptedOutput([Verdict, date]), date(2030, 1, 2)),
    ],
)
def test_any_type_comes_back_as_itself(db, monkeypatch, declared, value):
    monkeypatch.setattr(Judge, "output_type", declared)
    result, _ = run(judge := Judge("c"), typed_output(value))
    assert (result.status, result.output, judge.state) == ("completed", value, repr(value))


def test_the_stored_value_is_the_same_each_time_it_is_read(db, monkeypatch):
    monkeypatch.setattr(Judge, "output_type", Ticket)
    User.objects.create(username="ada")
    result, _ = run(judge := Judge("c"), *({"dueOn": "2030-01-02", "assignee": n} for n in ("bob", "ada")))
    assert result.output.due == date(2030, 1, 2)
    assert judge.submissions.get().result.output == result.output
    released_fields = {"request_id", "status", "error", "message", "continuation"}
    assert set(judge.fibers.get().payload) == released_fields


def test_an_invalid_answer_goes_back_to_the_model_and_to_nobody_else(db):
    result, model = run(judge := Judge("c"), {"urgency": 987654}, 'Here:\n```json\n{"urgency": 2}\n```')
    assert result.output == Verdict(urgency=2)
    assert "urgency: Input should be less than or equal to 5" in model.prompts[1].texts[-1]
    assert "987654" not in f"{judge.messages} {judge.submissions.get().chunk_bodies()}"
    assert judge.usage.count() == 2


def test_any_crash_leaves_one_answer(db):
    def scenario():
        result, _ = run(judge := Judge("c"), tool_call("look_up"), "No.", "No.", {"urgency": 2}, strict=True)
        assert (result.output, result.text) == (Verdict(urgency=2), '{"urgency":2}')
        assert judge.state == "Verdict(urgency=2)"

    replay_with_crashes(scenario)


def test_no_crash_resets_the_count_of_invalid_answers(db):
    def scenario():
        result, model = run(Judge("c"), "No.", "", {"urgency": 9}, {"urgency": 1})
        assert (result.status, result.output, result.message) == ("error", None, None)
        assert "in 3 attempts.\nurgency: Input should be" in result.error
        assert len(model.prompts) <= 4  # With the one that the crash interrupted.

    replay_with_crashes(scenario)


def test_a_toolset_an_approval_a_search_and_a_typed_result_go_together(db, monkeypatch):
    refunded, shown = [], []

    def refund():
        refunded.append(True)

    monkeypatch.setattr(Judge, "toolsets", [FunctionToolset([refund], requires_approval=True)])
    monkeypatch.setattr(Judge, "native_tools", [WebSearchTool()])
    search = native_call("web_search", ["Kettles burn."], query="kettle")
    answer = [search, '{"urgency": 2}', citation("https://example.com/kettles", "Kettles")]

    def scenario():
        refunded.clear()
        with scripted_model(["Asking.", tool_call("refund")], "No.", answer, strict=True):
            waiting = (judge := Judge("c")).submit_messages("Judge this.")
            drain()
            assert (waiting.wait().output, refunded) == (None, [])
            judge.answer_approval(judge.approvals.get().call_id, True, user=None)
            drain()
        result = judge.submissions.last().result
        assert (result.output, len(refunded) <= 1) == (Verdict(urgency=2), True)
        searched, sources = parts(result.message, "tool-web_search")[-1], parts(result.message, "source-url")
        shown.append((searched["input"], searched.get("output"), [(s["url"], s["title"]) for s in sources]))

    replay_with_crashes(scenario)
    assert shown[0] == ({"query": "kettle"}, ["Kettles burn."], [("https://example.com/kettles", "Kettles")])


@pytest.mark.parametrize("provider", ["anthropic"])
def test_a_providers_pause_is_no_invalid_answer(clerk, standin, monkeypatch, settings):
    settings.AGENTS = {**settings.AGENTS, "OUTPUT_ATTEMPTS": 1}
    monkeypatch.setattr(Clerk, "output_type", Verdict)
    monkeypatch.setattr(Clerk, "native_tools", [WebSearchTool()])
    answer = [Text('{"urgency"', source="https://example.com/tea"), Text(": 3}")]
    standin.script([Text("Looking."), Search("tea", "https://example.com/tea"), Search("cups")], answer)
    result = clerk.save_messages("Judge this.")
    assert (result.output, len(parts(result.message, "source-url"))) == (Verdict(urgency=3), 1)


@pytest.mark.parametrize(("declared", "value"), [(Verdict, Verdict(urgency=1)), (int, 7)])
async def test_a_script_answers_an_output_tool(declared, value):
    with scripted_model(typed_output(value), strict=True):
        async with PydanticAgent(providers.test_models[-1], output_type=declared).run_stream("Go") as run:
            assert await run.get_output() == value


def test_an_output_tool_is_refused_with_the_fix(db):
    with pytest.raises(ImproperlyConfigured, match="`ToolOutput` is not supported"):
        Judge("c").ask("Well?", output_type=ToolOutput(Verdict))


def test_each_api_is_asked_for_the_schema(clerk, standin, monkeypatch, pauses):
    monkeypatch.setattr(Clerk, "output_type", Verdict)
    answer = Text('{"urgency": 3}')
    standin.script([Call("look_up")], [Text('{"urgency": 1}', cut=Cut.DROP)], [Text("Soon.")], [answer])
    result = clerk.save_messages("Judge this.")
    assert (result.output, result.text, result.finish_reason) == (Verdict(urgency=3), answer.text, "stop")
    assert "urgency" in str(standin.requests[0])
    assert '"json_schema"' not in standin.last
    standin.script(Failure(503), [answer])
    assert clerk.ask("And this?") == Verdict(urgency=3)
    assert '"json_schema"' in standin.last
    assert "Judge this." not in standin.last
    assert "look_up" not in standin.last
    assert (len(clerk.messages), clerk.usage.filter(submission=None).count()) == (2, 2)


@pytest.mark.parametrize("provider", ["openai"])
def test_a_refusal_is_no_result(clerk, standin, monkeypatch):
    monkeypatch.setattr(Clerk, "output_type", Verdict)
    standin.script(*[[Refusal("I will not.")]] * 2)
    result = clerk.save_messages("Judge this.")
    assert (result.status, result.finish_reason, result.output) == ("error", "content-filter", None)
    with pytest.raises(IncompleteReply, match="I will not"):
        clerk.ask("Please?", output_type=str)


def test_ask_raises_what_went_wrong(db, monkeypatch):
    with scripted_model("a", "b", "c", strict=True):
        with pytest.raises(InvalidOutput):
            Judge("c").ask("Judge this.")
        monkeypatch.setattr(Judge, "budget", Budget(tokens=1))
        with pytest.raises(OverBudget):
            Judge("c").ask("Judge this.")


class AskingInATool(Agent):
    model = "test"

    @tool
    def plainly(self) -> str:
        return self.ask("Well?")

    @tool(atomic=True)
    def atomically(self) -> str:
        return self.ask("Well?")

    @tool
    async def asynchronously(self) -> str:
        return await self.aask("Well?")


def test_ask_works_in_every_kind_of_tool_and_in_a_transaction(serving):
    calls = [tool_call(name) for name in ("plainly", "atomically", "asynchronously")]
    with scripted_model(calls, "1", "2", "3", "Done.", "4", strict=True) as model:
        assert (asker := AskingInATool("c")).save_messages("Go").text == "Done."
        assert model.prompts[-1].tool_results == ["1", "2", "3"]
        with transaction.atomic():
            assert AskingInATool("new").ask("Well?") == "4"
    assert asker.submissions.get().usage.count() == 5


def test_a_strict_script_fails_on_what_it_does_not_use_or_cannot_call(db):
    with pytest.raises(AssertionError, match=r"not used: \['Spare.'\]"):
        run(AskingInATool("a"), "Done.", "Spare.", strict=True)
    with pytest.raises(AssertionError, match="calls 'plainyl'"):
        run(AskingInATool("b"), tool_call("plainyl"), "Done.", strict=True)
    with pytest.raises(AssertionError, match="calls 'web_search'"):
        run(AskingInATool("c"), [native_call("web_search", []), "Done."], strict=True)
