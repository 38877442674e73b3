"""Calls that wait for a person or a browser."""

import threading

import pytest
from django.contrib.auth.models import Permission, User
from django.core.exceptions import PermissionDenied

from agents_app import signals, tool
from agents_app.models import ToolCall
from agents_app.runtime.tools import pending_calls
from agents_app.wire.messages import text_of
from tests.runtime.tools.conftest import call, tool_parts
from tests.support.processes import until


@pytest.fixture
def ran():
    return []


@pytest.fixture
def desk(scripted, ran, gate):
    class FrontOffice(scripted):
        @tool(needs_approval=True)
        def send(self, to: str):
            ran.append(to)
            return f"sent to {to}"

        @tool(needs_approval="auth.add_group")
        def refund(self):
            ran.append("refund")

        @tool(client=True)
        def locate(self): ...

        @tool
        async def slow(self):
            await gate.apass()

    return FrontOffice.create("c", owner=User.objects.create(username="customer"))


def ask(desk, *calls):
    return [part["toolCallId"] for part in tool_parts(desk.save_messages("; ".join(calls)).message)]


def give(desk, call_id, output):
    return pending_calls.answer_call(desk, call_id, {"output": output}, user=None, auto_continue=True)


def test_an_approval_ends_the_turn_and_its_answer_continues_the_same_message(desk, ran, serving):
    received = []

    def listen(signal, approval, agent, **kwargs):
        received.append((signal, agent.name, approval.arguments, approval.approved))

    for signal in (signals.approval_requested, signals.approval_answered):
        signal.connect(listen)
    (call_id,) = ask(desk, call("send", to="ada"))
    until(lambda: received)
    assert [(approval.call_id, approval.tool) for approval in desk.approvals] == [(call_id, "send")]
    assert (ran, desk.wait_until_stable(timeout=0.1)) == ([], False)
    assert desk.answer_approval(call_id, True, user=desk.owner) is True
    assert desk.answer_approval(call_id, False, user=desk.owner) is False
    assert desk.wait_until_stable()
    _, reply = desk.messages
    assert (ran, text_of(reply)) == (["ada"], "sent to ada")
    assert tool_parts(reply)[0]["approval"] == {"id": call_id, "approved": True}
    assert ToolCall.objects.get().answered_by == desk.owner
    until(lambda: len(received) == 2)
    assert received == [
        (signals.approval_requested, "c", {"to": "ada"}, None),
        (signals.approval_answered, "c", {"to": "ada"}, True),
    ]


def test_a_denial_is_the_calls_result(desk, ran):
    (call_id,) = ask(desk, call("send", to="ada"))
    desk.answer_approval(call_id, False, user=None)
    desk.wait_until_stable()
    assert (ran, tool_parts(desk.messages[-1])[0]["state"]) == ([], "output-denied")
    assert "denied" in text_of(desk.messages[-1])


def test_only_the_entitled_may_answer(desk, ran):
    send, refund = ask(desk, call("send", to="ada"), call("refund"))
    staff = User.objects.create(username="staff")
    staff.user_permissions.add(Permission.objects.get(codename="add_group"))
    for call_id, user in [(refund, desk.owner), (send, staff)]:
        with pytest.raises(PermissionDenied):
            desk.answer_approval(call_id, True, user=user)
    assert give(desk, refund, "forged") is False
    assert desk.answer_approval(refund, True, user=staff)
    assert desk.answer_approval(send, True, user=desk.owner)
    desk.wait_until_stable()
    assert ran == ["ada", "refund"]


def test_the_recorded_arguments_run_whatever_the_message_says_by_then(desk, ran):
    (call_id,) = ask(desk, call("send", to="ada"))
    reply = desk.messages[-1]
    tool_parts(reply)[0]["input"] = {"to": "mallory"}
    desk.persist_messages(reply)
    desk.answer_approval(call_id, True, user=None)
    desk.wait_until_stable()
    assert ran == ["ada"]


def test_simultaneous_answers_to_siblings_are_all_kept_and_continue_once(desk, background):
    call_ids = ask(desk, *[call("locate")] * 6)
    together = threading.Barrier(5)
    answers = [background(lambda n=n: (together.wait(20), give(desk, call_ids[n], n))) for n in range(5)]
    assert all(answer.result()[1] for answer in answers)
    assert desk.submissions.count() == 1
    give(desk, call_ids[5], 5)
    desk.wait_until_stable()
    assert (desk.submissions.count(), text_of(desk.messages[-1])) == (2, "0 | 1 | 2 | 3 | 4 | 5")


def test_an_answer_that_comes_before_the_message_is_stored_is_kept(desk, serving, gate, ran):
    desk.submit_messages(f"{call('slow')}; {call('send', to='ada')}; {call('locate')}")
    gate.wait_until_reached()
    desk.answer_approval(desk.approvals.get().call_id, True, user=None)
    give(desk, ToolCall.objects.get(tool="locate").call_id, "here")
    gate.open()
    desk.wait_until_stable()
    assert (ran, desk.submissions.count()) == (["ada"], 2)
    assert text_of(desk.messages[-1]) == "null | sent to ada | here"


def test_approvals_in_a_row_all_extend_one_message(desk, ran):
    desk.save_messages(f"{call('send', to='a')} / {call('send', to='b')}")
    for _ in range(2):
        desk.answer_approval(desk.approvals.get().call_id, True, user=None)
        desk.submissions.last().wait()
    assert (ran, len(desk.messages)) == (["a", "b"], 2)


def test_a_later_turn_runs_past_a_pending_call_which_stays_answerable(desk, ran, script):
    (call_id,) = ask(desk, call("send", to="ada"))
    assert desk.save_messages("digest").status == "completed"
    assert "still waiting" in script.last_results[0]
    assert "still waiting" not in str(desk.messages)
    desk.answer_approval(call_id, True, user=None)
    result = desk.submissions.last().wait()
    assert (ran, script.last_results, result.continuation) == (["ada"], ["sent to ada"], False)
    assert [message["role"][0] for message in desk.messages] == list("uauaa")
    assert tool_parts(desk.messages[1])[0]["output"] == "sent to ada"


def test_continuing_past_a_pending_call_does_not_run_it(desk, ran):
    ask(desk, call("send", to="ada"))
    assert desk.continue_last_turn().status == "completed"
    assert (ran, desk.approvals.count()) == ([], 1)


def test_an_unanswered_call_expires_as_denied(desk, serving, ran):
    type(desk).approval_timeout = 0.2
    ask(desk, call("send", to="ada"), call("locate"))
    assert desk.wait_until_stable(timeout=20)
    assert (ran, [part["state"] for part in tool_parts(desk.messages[-1])]) == ([], ["output-denied"] * 2)


def test_clearing_withdraws_pending_calls(desk, ran):
    (call_id,) = ask(desk, call("send", to="ada"))
    desk.clear()
    assert desk.answer_approval(call_id, True, user=None) is False
    assert (desk.wait_until_stable(timeout=0), desk.messages, ran) == (True, [], [])


def test_cancelling_the_continuation_keeps_an_approved_call_from_running_later(desk, ran):
    (call_id,) = ask(desk, call("send", to="ada"))
    desk.answer_approval(call_id, True, user=None)
    desk.cancel_submission(desk.submissions.last().submission_id)
    desk.continue_last_turn()
    assert (ran, tool_parts(desk.messages[-1])[0]["state"]) == ([], "output-error")


def test_an_untrusted_turn_stays_untrusted_after_an_answer(scripted, serving, script):
    class Inbox(scripted):
        @tool(needs_approval=True, allow_untrusted=True)
        def reply(self): ...

        @tool
        def secret(self): ...

    Inbox("c").save_messages(call("reply"), source="email")
    Inbox("c").answer_approval(Inbox("c").approvals.get().call_id, True, user=None)
    until(lambda: len(script.requests) == 2)
    assert list(script.last_tools) == ["reply"]


def test_a_signals_receiver_may_wait_for_a_turn(desk, echo, serving):
    def tell_staff(approval, **kwargs):
        echo("staff").save_messages(f"Please look at {approval.tool}.")

    signals.approval_requested.connect(tell_staff)
    ask(desk, call("refund"))
    until(lambda: len(echo("staff").messages) == 2)
    assert text_of(echo("staff").messages[-1]) == "re: Please look at refund."


def test_trimming_the_history_spares_a_pending_call(desk, ran):
    type(desk).max_persisted_messages = 2
    (call_id,) = ask(desk, call("send", to="ada"))
    desk.save_messages("later")
    desk.answer_approval(call_id, True, user=None)
    desk.wait_until_stable()
    assert ran == ["ada"]


def test_with_no_window_a_continuation_still_sees_what_was_asked(desk):
    type(desk).history_window = 0
    (call_id,) = ask(desk, call("send", to="ada"))
    desk.answer_approval(call_id, True, user=None)
    assert desk.submissions.last().wait().text == "sent to ada"
