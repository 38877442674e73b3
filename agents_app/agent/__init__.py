"""What a site subclasses. It declares behaviour, and leaves the machinery to `runtime`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar, Self, TypeVar, cast

from django.db import models
from django.http import Http404, HttpRequest

from agents_app import access, registry
from agents_app.agent.background import BackgroundWork
from agents_app.agent.files import Files
from agents_app.agent.handover import HandingOver
from agents_app.agent.identifying import Identifying
from agents_app.agent.listing import Listing
from agents_app.agent.mail import Mail
from agents_app.async_variants import async_variant, async_waiting_variant, blocking, waiting_method
from agents_app.conf import conf, from_settings
from agents_app.exceptions import InvalidInput, NoOwner
from agents_app.models import Conversation, Message, Submission, ToolCall, Usage
from agents_app.models.conversation import Address
from agents_app.models.submission import SubmissionQuerySet, TurnResult
from agents_app.models.tool_call import ToolCallQuerySet
from agents_app.models.usage import UsageQuerySet
from agents_app.runtime.conversations import creating, events, history, limits, subjects
from agents_app.runtime.conversations import state as states
from agents_app.runtime.conversations.locking import change_conversation
from agents_app.runtime.definitions import model_options, newer_names, tools
from agents_app.runtime.definitions.abort import Signal
from agents_app.runtime.definitions.agents import Recovery, Turn, agent_at
from agents_app.runtime.definitions.toolsets import default_for
from agents_app.runtime.execution import bus
from agents_app.runtime.execution.context import current_run
from agents_app.runtime.files import keeping, reading
from agents_app.runtime.process import db
from agents_app.runtime.tools import pending_calls
from agents_app.runtime.turns import compaction, ending, submitting
from agents_app.runtime.turns.model_reply import ModelReply
from agents_app.runtime.turns.single_request import SingleRequest
from agents_app.runtime.waiting import saving, waits
from agents_app.runtime.waiting.waits import Wait
from agents_app.wire.messages import Messages, as_messages
from agents_app.wire.text import Json, check_size, dumps, identifier, json_copy, plain

A = TypeVar("A", bound="Agent")


class Agent(BackgroundWork, Files, HandingOver, Identifying, Listing, Mail):
    """A cheap handle on one conversation. Instance attributes do not last: keep things in `state`."""

    abstract: ClassVar[bool] = True
    """Set it on a base class that is not to be served. It is not inherited."""

    instructions: str = ""
    model: Any = from_settings()
    budget: Any = from_settings()
    model_settings: Json | None = None
    output_type: Any = None
    compact_after: int | None = None
    history_window: int | None = from_settings()
    max_persisted_messages: int | None = from_settings()
    max_chain_depth: int = from_settings()
    max_steps: int = from_settings()
    message_concurrency: str = from_settings()
    debounce_seconds: float = from_settings()
    approval_timeout: float = from_settings()
    toolsets: Any = ()
    native_tools: Any = ()
    pydantic_agent: Any = None
    allow_client_tools: bool = False
    client_can_create: bool = False
    initial_state: Any = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        newer_names.defer_to_mixins(cls, Agent)
        cls.abstract = vars(cls).get("abstract", False)
        if not cls.abstract:
            registry.register(cls)

    def __init__(self, name: str) -> None:
        if self.abstract:
            raise TypeError(f"{type(self).__name__} is abstract: subclass it.")
        self.name = Address.check_name(name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    # What a subclass overrides. Each may be `def` or `async def`.

    def on_chat_message(self, turn: Turn) -> Any:
        """Make the reply: a string, an iterator of strings or UI chunks, or None for no reply."""
        return ModelReply(turn)

    def get_instructions(self, turn: Turn) -> Any:
        return self.instructions

    def get_model(self, turn: Turn) -> Any:
        """A name, `with_key(...)`, a Pydantic AI model, or a list of those to try in order."""
        return self.model

    def get_tools(self, turn: Turn) -> Any:
        """The `@tool` methods. A turn with untrusted input gets only those with `allow_untrusted`."""
        return tools.default_tools(self, turn)

    def get_toolsets(self, turn: Turn) -> Any:
        """Pydantic AI toolsets. An untrusted turn gets only the tools with `allow_untrusted` as metadata."""
        return default_for(self, "toolsets", turn)

    def get_deps(self, turn: Turn) -> Any:
        """What the toolsets, or the `pydantic_agent`, get as `RunContext.deps`."""

    def get_native_tools(self, turn: Turn) -> Any:
        """The tools that the provider runs. A turn with untrusted input gets none."""
        return default_for(self, "native_tools", turn)

    def on_chat_response(self, result: TurnResult) -> Any:
        """Called at least once after each turn that ran, in order, and never two at a time."""

    def on_chat_recovery(self, ctx: Recovery) -> Any:
        """Called before an interrupted turn goes on. Return False to abort it instead."""

    def context(self) -> AbstractContextManager[Any]:
        """A sync context manager for each hook, tool and callback: activate a tenant or a language here."""
        return nullcontext()

    def on_start(self) -> Any:
        """Called before a new conversation's first turn, and again by `agents start`. Keep it idempotent."""

    def on_request(self, request: HttpRequest) -> Any:
        """A CSRF-exempt view for the conversation's other paths. It must authenticate its callers."""
        raise Http404

    def authorize(self, user: Any, action: str) -> Any:
        """Whether a client may do this. By default only the owner may, and not `set_state`."""
        return access.owner_may(self, user, action)

    def validate_state(self, state: Any) -> Any:
        """Raise to refuse a new state."""

    # The conversation.

    @classmethod
    @blocking
    def create(
        cls, name: str, *, owner: Any = None, subject: models.Model | None = None, tenant: Any = None
    ) -> Self:
        """Make the conversation, or give an existing one the owner, subject and tenant that it lacks."""
        agent = cls(name)
        creating.create(agent, owner=owner, subject=subject, tenant=tenant)
        return agent

    @classmethod
    async def acreate(
        cls, name: str, *, owner: Any = None, subject: models.Model | None = None, tenant: Any = None
    ) -> Self:
        return await async_variant(cls.create)(name, owner=owner, subject=subject, tenant=tenant)

    @blocking
    def sub_agent(self, agent_class: type[A], name: str) -> A:
        """A child conversation, with a history of its own that clients cannot read, erased with this one."""
        child = agent_class(creating.child_name(self._address, Address.check_name(name)))
        creating.create_child(self, child)
        return child

    async def asub_agent(self, agent_class: type[A], name: str) -> A:
        return await async_variant(self.sub_agent)(agent_class, name)

    @property
    @blocking
    def parent(self) -> "Agent | None":
        """For a sub-agent, the agent that made it."""
        row = Conversation.objects.filter(children__in=Conversation.objects.at(self._address)).first()
        return cast(Agent, agent_at(row.address)) if row else None

    async def aparent(self) -> "Agent | None":
        return await async_variant(lambda: self.parent)()

    @property
    @blocking
    def owner(self) -> Any:
        """Raises if there is none, so that it cannot turn into a filter on NULL."""
        conversation = Conversation.objects.at(self._address).select_related("owner").first()
        while conversation and conversation.owner is None:  # A sub-agent works for its parent's owner.
            conversation = conversation.parent
        if conversation is None:
            raise NoOwner(f"{self!r} has no owner. Give it one with create(name, owner=...).")
        return conversation.owner

    @property
    @blocking
    def subject(self) -> Any:
        conversation = Conversation.objects.at(self._address).first()
        return conversation and subjects.read(conversation)

    @property
    @blocking
    def messages(self) -> list[Json]:
        return Message.objects.filter(**self._address.filter).history()

    @property
    @blocking
    def state(self) -> Any:
        return states.read(self)

    async def aowner(self) -> Any:
        return await async_variant(lambda: self.owner)()

    async def asubject(self) -> Any:
        return await async_variant(lambda: self.subject)()

    async def amessages(self) -> list[Json]:
        return await async_variant(lambda: self.messages)()

    async def astate(self) -> Any:
        return await async_variant(lambda: self.state)()

    @property
    def submissions(self) -> SubmissionQuerySet:
        return Submission.objects.filter(**self._address.filter).order_by("pk")

    @property
    def usage(self) -> UsageQuerySet:
        """A row for each request to a model."""
        return Usage.objects.filter(**self._address.filter).order_by("pk")

    @property
    def approvals(self) -> ToolCallQuerySet:
        """The tool calls that await a person's approval."""
        return ToolCall.objects.filter(**self._address.filter).approvals()

    @property
    def user(self) -> Any:
        """The signed-in user whose client started this turn, tool or RPC method, or None."""
        run = current_run()
        return run and run.user

    @property
    def tool_call_id(self) -> str | None:
        """In a tool, its call's id. It stays the same if the call is repeated after a crash."""
        run = current_run()
        return run.tool_call_id if run else None

    def progress(self, text: str) -> None:
        """In a tool, show this on its call's card. It never blocks, and elsewhere it does nothing."""
        if (run := current_run()) and run.report_progress:
            run.report_progress(str(text))

    # Turns.

    @blocking
    def submit_messages(
        self,
        messages: Messages,
        *,
        idempotency_key: str | None = None,
        submission_id: str | None = None,
        metadata: Any = None,
        source: str | None = None,
    ) -> Submission:
        """Record a turn in the current transaction, and return at once. A known key or id adds nothing."""
        return submitting.submit(
            self,
            messages=submitting.input_of(messages),
            idempotency_key=idempotency_key,
            submission_id=submission_id,
            metadata=metadata,
            source=source,
        )

    @waiting_method
    def save_messages(
        self, messages: Messages | saving.Compute, *, signal: Signal | None = None, source: str | None = None
    ) -> Wait[TurnResult]:
        """Run a turn and wait for it. A function is given the history at the moment that its turn comes."""
        return saving.save(self, messages, signal=signal, source=source)

    @waiting_method
    def continue_last_turn(self, *, signal: Signal | None = None) -> Wait[TurnResult]:
        """Extend the last assistant message, and wait for that."""
        return saving.continue_last(self, signal=signal)

    @waiting_method
    def ask(
        self, messages: Messages, *, output_type: Any = None, instructions: str | None = None
    ) -> Wait[Any]:
        """Ask the model, and return its answer. It gets no history or tools, and only the usage is stored."""
        wanted = output_type or model_options.output_type(self) or str
        request = SingleRequest(self, messages, output_type=wanted, instructions=instructions)
        return Wait(partial(request.send, creating.ensure(self)[0]))

    @waiting_method
    def wait_until_stable(self, *, timeout: float | None = None) -> Wait[bool]:
        """Wait until no turn is running or queued and no tool awaits an answer. False on timeout."""
        return waits.for_stability(self._address, timeout)

    @blocking
    def inspect_submission(self, submission_id: str) -> Submission | None:
        return self.submissions.named(identifier(submission_id, "A submission's id"))

    @blocking
    def cancel_submission(self, submission_id: str, *, reason: str | None = None) -> bool:
        """Abort a queued or running turn, keeping its partial reply. Returns whether it was still open."""
        return db.retry_on_lock_timeout(
            ending.cancel, self, identifier(submission_id, "A submission's id"), reason
        )

    @blocking
    def answer_approval(self, call_id: str, approved: bool, *, user: Any) -> bool:
        """Answer on behalf of `user`, who must be entitled to. Returns False if it was no longer open."""
        if not isinstance(approved, bool):
            raise InvalidInput(f"`approved` must be True or False, not {approved!r}.")
        call_id = identifier(call_id, "A tool call's id")
        if user is not None and self.approvals.filter(call_id=call_id, permission="").exists():
            access.require(self, user, "approve")
        return pending_calls.answer_approval(self, call_id, approved, user=user)

    # History, state and clients.

    @blocking
    def persist_messages(self, messages: Messages) -> None:
        """Store messages without starting a turn. A known id is replaced in place."""
        checked = reading.with_foreign_files(self._address, as_messages(messages))
        limits.admit_messages(self._address, checked)
        with change_conversation(self) as conversation:
            history.store(self, conversation, keeping.in_messages(conversation.pk, checked), as_notes=True)

    @blocking
    def clear(self) -> None:
        """Delete the history, abort the running turn and skip the queued ones."""
        db.retry_on_lock_timeout(ending.clear, self)

    @blocking
    def delete(self) -> bool:
        """Erase the conversation and all that it has, and stop its work. Returns whether it existed."""
        return bool(Conversation.objects.at(self._address).delete()[0])

    @blocking
    def set_state(self, state: Any) -> None:
        states.update(self, lambda old: state)

    @blocking
    def update_state(self, change: Callable[[Any], Any]) -> Any:
        """Replace the state with `change(state)`, with no other write in between, and return it."""
        return states.update(self, change)[0]

    @blocking
    def broadcast(self, message: Any) -> None:
        """Send a string, or anything else as JSON, to the clients that are connected now."""
        text = plain(message) if isinstance(message, str) else dumps(json_copy(message, "A broadcast"))
        bus.broadcast(self._address, check_size(text, "A broadcast", conf().MAX_MESSAGE_BYTES))

    def issue_token(self, user: Any, *, max_age: float | timedelta = 3600) -> str:
        """Lets a client without cookies act as `user` in this conversation. `authorize` still applies."""
        return access.issue_token(self._address, user, max_age)

    asubmit_messages = async_variant(submit_messages)
    asave_messages = async_waiting_variant(save_messages)
    acontinue_last_turn = async_waiting_variant(continue_last_turn)
    aask = async_waiting_variant(ask)
    await_until_stable = async_waiting_variant(wait_until_stable)
    ainspect_submission = async_variant(inspect_submission)
    acancel_submission = async_variant(cancel_submission)
    aanswer_approval = async_variant(answer_approval)
    apersist_messages = async_variant(persist_messages)
    aclear = async_variant(clear)
    adelete = async_variant(delete)
    aset_state = async_variant(set_state)
    aupdate_state = async_variant(update_state)
    abroadcast = async_variant(broadcast)

    def _turn_began(self, submission: Submission) -> None:
        """Called in the transaction that begins a turn, for work that must follow every reply."""

    def _is_sender(self, submission: Submission, user: Any) -> bool:
        """Whether this user started the turn without being signed in, as through a messenger."""
        return False

    def _approval_changed(self, call: Any) -> None:
        """Called in the transaction that asks for an approval, and in the one that answers it."""

    async def _summarize_history(self, payload: None) -> None:
        await compaction.summarize(self)

    def _send_signal(self, payload: Json) -> None:
        events.send_signal(self, payload)

    @classmethod
    def _overrides(cls, method: str) -> bool:
        return getattr(cls, method) is not getattr(Agent, method)


def get_current_agent() -> Agent | None:
    """The agent whose hook, tool or callback is running, however deep the call."""
    run = current_run()
    return cast(Agent, run.agent) if run else None
