import json
from datetime import timedelta

import pydantic_ai
import pytest
from asgiref.testing import ApplicationCommunicator
from django.core.mail import EmailMessage
from opentelemetry import trace
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.exceptions import ModelHTTPError

from agents_app import Agent, signals, tool
from agents_app.live.routing import route_socket
from agents_app.models import Conversation, Fiber, Submission
from agents_app.runtime.turns import submitting
from agents_app.testing import drain, replay_with_crashes, schedule_clock, scripted_model, tool_call
from tests.live.visitors import chat_frame, message
from tests.support.processes import until
from tests.support.runner import on_runner_loop

SECRET = "4111-1111"


@pytest.fixture
def shop(db):
    class Shop(Agent):
        instructions = f"Never say {SECRET}."

        def authorize(self, user, action):
            return True

        @tool
        def look_up(self, order: str):
            with trace.get_tracer("site").start_as_current_span("query"):
                return f"Paid with {SECRET}."

        @tool
        def judge(self):
            return self.ask("Is it urgent?")

        @tool
        def broken(self):
            raise KeyError(SECRET)

        @tool(needs_approval=True)
        def refund(self):
            return "Refunded."

        def digest(self, payload):
            self.submit_messages("Write the digest.")

        def fail(self, payload):
            raise ValueError(SECRET)

    return Shop


@pytest.fixture
def instrument_all():
    yield pydantic_ai.Agent.instrument_all
    pydantic_ai.Agent.instrument_all(False)


def test_one_trace_from_the_request_to_the_delivery(otel, shop, serving, settings):
    class Mailing(shop):
        def on_chat_response(self, result):
            self.send_email(EmailMessage("Done", result.text, to=["ada@example.org"]))

    settings.AGENTS = {**settings.AGENTS, "MAIL_DOMAIN": "example.org"}
    with scripted_model([tool_call("look_up", order="7"), tool_call("judge")], "Yes.", "It is paid."):
        with otel.span("view"):
            turn = Mailing("c").submit_messages("Where is it?")
        until(lambda: len(otel.spans) == 11, "the spans")
    assert otel.outline == [
        "view",
        "  invoke_agent mailing",
        "    chat scripted",
        "    execute_tool look_up",
        "      query",
        "    execute_tool judge",
        "      ask mailing",
        "        chat scripted",
        "    chat scripted",
        "    hook mailing.on_chat_response",
        "      delivery mailing._deliver_email",
    ]
    assert otel.attributes("invoke_agent mailing") == [
        {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": "mailing",
            "gen_ai.conversation.id": str(turn.conversation_id),
            "agents.work.id": turn.submission_id,
            "agents.work.kind": "turn",
            "agents.work.source": "server",
            "agents.attempt": 1,
            "agents.attempt.outcome": "completed",
        }
    ]


def test_an_approval_and_a_signal_stay_in_the_turns_trace(otel, shop):
    def receiver(**kwargs):
        pass

    signals.approval_requested.connect(receiver, sender=shop)
    with scripted_model(tool_call("refund"), "Done."):
        with otel.span("view"):
            shop("c").submit_messages("Refund it.")
        drain()
        with otel.span("admin"):
            shop("c").answer_approval(shop("c").approvals.get().call_id, True, user=None)
        drain()
    assert sorted(otel.outline) == [
        "    chat scripted",
        "    chat scripted",
        "    execute_tool refund",
        "    signal shop._send_signal",
        "  invoke_agent shop",
        "  invoke_agent shop",
        "admin",
        "view",
    ]
    assert len({span["context"]["trace_id"] for span in otel.spans if span["name"] != "admin"}) == 1


@pytest.mark.parametrize("content", [False, True])
def test_content_and_the_text_of_errors_are_left_out_unless_asked_for(otel, shop, settings, content):
    settings.AGENTS = {**settings.AGENTS, "TRACE_CONTENT": content, "CALLBACK_ATTEMPTS": 1}
    calls = [tool_call("look_up", order=SECRET), tool_call("broken")]
    with scripted_model([f"It is {SECRET}.", *calls], ModelHTTPError(400, "scripted", SECRET)):
        shop(SECRET).submit_messages(f"My card is {SECRET}.")
        shop(SECRET).queue("fail", SECRET)
        drain(raise_errors=False)
    failed = {s["name"] for s in otel.spans if s["status"]["status_code"] == "ERROR"}
    assert failed == {"invoke_agent shop", "chat scripted", "execute_tool broken", "queue shop.fail"}
    assert otel.attributes("execute_tool broken")[0]["error.type"] == "KeyError"
    assert otel.attributes("invoke_agent shop")[0]["error.type"] == "ModelHTTPError"
    assert len(otel.attributes("chat scripted")) == 2
    telling = {span["name"] for span in otel.spans if SECRET in json.dumps(span)}
    assert telling == ({*failed, "execute_tool look_up"} if content else set())
    assert ("My card is" in json.dumps(otel.spans)) == content


def test_each_turn_of_a_socket_has_its_own_trace(otel, shop, local):
    async def application(scope, receive, send):
        with otel.span("socket"):  # As OpenTelemetry's ASGI middleware does.
            await route_socket(None, scope, receive, send)

    async def converse():
        scope = {"type": "websocket", "path": "/agents/shop/c", "headers": [], "query_string": b""}
        socket = ApplicationCommunicator(application, scope)
        await socket.send_input({"type": "websocket.connect"})
        for text in ("One", "Two"):
            frame = json.dumps(chat_frame(message(text)))
            await socket.send_input({"type": "websocket.receive", "text": frame})
            while not json.loads((await socket.receive_output(30)).get("text", "{}")).get("done"):
                pass
        await socket.send_input({"type": "websocket.disconnect", "code": 1000})
        await socket.wait(30)

    with scripted_model("1", "2"):
        on_runner_loop(converse)
    until(lambda: len(otel.spans) == 7, "the spans")
    assert otel.outline == ["socket", *["enqueue shop", "  invoke_agent shop", "    chat scripted"] * 2]


def test_each_scheduled_run_has_its_own_trace_which_links_to_what_fired_it(otel, shop, local):
    with schedule_clock() as clock, scripted_model("1", "2", "3"), otel.span("tick"):
        shop("c").schedule_every(timedelta(hours=1), "digest")
        for _ in range(2):
            clock.advance(timedelta(hours=1))
            drain()
        submitting.submit_to_all([Conversation.objects.get().pk], "Good morning.", idempotency_key="today")
        drain()
    run = ["enqueue shop.digest", "  schedule shop.digest", "    invoke_agent shop", "      chat scripted"]
    assert otel.outline == ["tick", *run, *run, "enqueue shop", "  invoke_agent shop", "    chat scripted"]
    tick = otel.spans[-1]["context"]
    assert [link["context"] for span in otel.spans for link in span["links"]] == [tick] * 3


def test_a_callers_choice_not_to_sample_is_kept_and_a_damaged_context_stops_nothing(otel, shop):
    state = trace.TraceState([("vendor", "a b")])
    unsampled = trace.SpanContext(1, 2, is_remote=True, trace_state=state)
    with scripted_model("1", "2"):
        with trace.use_span(trace.NonRecordingSpan(unsampled)):
            turn = shop("c").submit_messages("Hello")
        drain()
        assert (turn.trace_context, otel.spans) == (f"00-{1:032}-{2:016}-00 vendor=a b", [])
        Submission.objects.filter(pk=shop("c").submit_messages("Hello").pk).update(trace_context="what?")
        drain()
    assert otel.outline == ["invoke_agent shop", "  chat scripted"]


def test_without_an_sdk_nothing_is_stored(shop):
    with scripted_model("Hello."):
        shop("c").queue("digest")
        drain()
    assert [row.trace_context for row in [*Submission.objects.all(), *Fiber.objects.all()]] == [None, None]


def bank(**options):
    inner = pydantic_ai.Agent(name="teller", **options)

    @inner.tool_plain(metadata={"idempotent": True})
    def balance() -> int:
        return 7

    class Branch(Agent):
        pydantic_agent = inner

    return Branch


@pytest.mark.parametrize("how", ["not at all", "instrument_all", "capability"])
def test_a_pydantic_agents_spans_and_tokens_are_reported_once(otel, db, instrument_all, how):
    instrument_all(how == "instrument_all")
    agent = bank(capabilities=[Instrumentation()] if how == "capability" else [])("c")
    with scripted_model(tool_call("balance"), "Seven."), otel.span("view"):
        agent.save_messages("How much?")
    above = ["invoke_agent branch"] if how == "not at all" else ["turn branch", "invoke_agent teller"]
    steps = ["chat scripted", "execute_tool balance", "chat scripted"]
    assert [line.strip() for line in otel.outline] == ["view", *above, *steps]
    assert len({span["context"]["trace_id"] for span in otel.spans}) == 1
    assert sum(s["attributes"].get("gen_ai.operation.name") == "invoke_agent" for s in otel.spans) == 1
    tokens = otel.totals("gen_ai.client.token.usage", "gen_ai.token.type", of="count")
    assert tokens == {"input": 2, "output": 2}
    assert otel.totals("gen_ai.client.operation.time_to_first_chunk", of="count") == {"": 2}


def test_steps_that_are_replayed_after_a_crash_are_not_reported_again(otel, db):
    agent, counts = bank(capabilities=[Instrumentation()])("c"), []

    def scenario():
        otel.forget_spans()
        with scripted_model(tool_call("balance"), "Seven.") as script:
            agent.submit_messages("How much?")
            drain()
        if len(otel.attributes("turn branch")) == 2 and len(script.prompts) == 2:
            counts.append(
                sum("gen_ai.usage.output_tokens" in each for each in otel.attributes("chat scripted"))
            )

    replay_with_crashes(scenario)
    assert set(counts) == {2}


def test_instrument_all_doubles_no_request_of_the_default_loop(otel, shop, local, instrument_all):
    instrument_all()
    with scripted_model("Hello."):
        shop("c").save_messages("Hi")
    until(lambda: len(otel.spans) >= 3, "the spans")
    assert otel.outline == ["enqueue shop", "  invoke_agent shop", "    chat scripted"]
    assert "gen_ai.input.messages" in otel.attributes("chat scripted")[0]
    for name, count in {
        "token.usage": 2,
        "operation.time_to_first_chunk": 1,
        "operation.duration": 1,
    }.items():
        assert otel.totals(f"gen_ai.client.{name}", of="count") == {"": count}
