"""Queues turns for server code. It joins the caller's transaction, and takes no shared lock."""

from collections.abc import Callable
from typing import Any

from django.utils.translation import gettext

from agents_app.conf import conf
from agents_app.exceptions import ChainTooDeep, Conflict, InvalidInput
from agents_app.models import Source, Status, Submission, prepared
from agents_app.models.base import from_now
from agents_app.models.lease_tokens import new_token
from agents_app.models.submission import HANDOVER_CAUSES, Action, turns_named
from agents_app.runtime.conversations import creating, limits, recording
from agents_app.runtime.conversations.locking import lock_conversation
from agents_app.runtime.definitions import arguments
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.execution import context, idempotency, webhook_delivery
from agents_app.runtime.files import keeping, reading
from agents_app.runtime.process import db, dispatch
from agents_app.wire import files
from agents_app.wire.messages import as_messages, new_id
from agents_app.wire.text import Json, check_size, identifier


def input_of(messages: object) -> list[Json]:
    if callable(messages):
        raise InvalidInput("A function cannot be stored for later. Pass messages, or call save_messages().")
    if not (checked := as_messages(messages)):
        raise InvalidInput("There are no messages to submit.")
    if isinstance(messages, str) and not messages.strip():
        raise InvalidInput("The message is empty.")
    return checked


def submit(
    agent: AgentLike,
    *,
    idempotency_key: str | None = None,
    submission_id: str | None = None,
    metadata: Any = None,
    source: str | None = None,
    notify: bool = True,
    compute: Callable[..., Any] | None = None,
    **what: Any,
) -> Submission:
    """Record a turn, or find the record that its key or id already has. `what` are its own fields."""
    run = context.current_run()
    if source is not None and source not in Source.values:
        raise InvalidInput(f"source must be one of {', '.join(Source.values)}, not {source!r}.")
    if run and run.depth >= agent.max_chain_depth:
        raise ChainTooDeep(f"{run.depth} turns have started one another, which is the max_chain_depth.")
    given = {"idempotency_key": idempotency_key, "submission_id": submission_id}
    names = {field: identifier(value, field) for field, value in given.items() if value is not None}
    metadata = arguments.stored(metadata, "The metadata")
    if "messages" in what:
        what["messages"] = reading.with_foreign_files(agent._address, what["messages"])
        limits.admit_messages(agent._address, what["messages"])
    run_key = _repeat_key(agent, what, metadata, compute) if run and run.key and not names else None
    if run_key:
        names["idempotency_key"] = run_key
    if what.get("action") == Action.COMPUTE:  # The caller's own lease reserves its place in the queue.
        what.update(lease_token=new_token(), claimable_at=from_now(conf().LEASE_SECONDS))
    request_id = new_id()
    fields = {
        "submission_id": request_id,
        "request_id": request_id,
        "source": source or (run.source if run else Source.SERVER),
        "typed": source == Source.CLIENT,
        "metadata": metadata,
        "depth": run.depth + 1 if run and run.lease else 0,
        **context.origin(),
        **webhook_delivery.fields_for(idempotency_key),
        **names,
        **what,
    }
    has_files = any(files.url_of(part) for message in what.get("messages", []) for part in message["parts"])
    submission = None if has_files else recording.try_plainly(agent, Submission, fields)
    if submission is None:
        with db.atomic():
            conversation_pk, _ = creating.ensure(agent)
            context.fence()
            if has_files:
                fields["messages"] = what["messages"] = keeping.in_messages(conversation_pk, what["messages"])
            submission = _record(conversation_pk, names, fields)
            if run_key and not submission.accepted:
                _reuse(submission, what)
            elif not submission.accepted:
                submission.count_duplicate()
    if notify and submission.status == Status.PENDING:
        dispatch.notify(dispatch.Queue(submission.conversation_id), urgent=submission.typed)
    return submission


def _repeat_key(
    agent: AgentLike, what: Json, metadata: Any, compute: Callable[..., Any] | None
) -> str | None:
    def work(messages: list[Json], metadata: Any) -> list[Any]:
        return [[{**message, "id": None} for message in messages], metadata]  # Ids are made afresh each time.

    def work_at(key: str) -> list[Any]:
        rows = Submission.objects.filter(**agent._address.filter, idempotency_key=key)
        # A stored turn does not say which function gave its input.
        return [own if compute else work(*row) for row in rows.values_list("messages", "metadata")]

    own = idempotency.describe(compute) if compute else work(what.get("messages", []), metadata)
    return idempotency.key_for(agent, own, work_at)


def submit_to_all(conversation_pks: list[int], text: str, *, idempotency_key: str) -> None:
    """Submit one scheduled prompt to many conversations, within a transaction. Sweeps find the turns."""
    check_size(text, "The prompt", conf().MAX_MESSAGE_BYTES)
    turns = (
        Submission(
            conversation_id=pk,
            submission_id=(request_id := new_id()),
            request_id=request_id,
            idempotency_key=idempotency_key,
            source=Source.SCHEDULE,
            messages=input_of(text),
        )
        for pk in conversation_pks
    )
    # `bulk_create` would have the database plan the share's subquery once for each row.
    prepared.insert(*turns, ignore_conflicts=True)


def _record(conversation_pk: int, names: dict[str, str], fields: Json) -> Submission:
    if known := _known(conversation_pk, names):
        return known
    limits.admit_turn(conversation_pk)
    submission = Submission(conversation_id=conversation_pk, **fields)
    return recording.insert_or_find(submission, lambda: _known(conversation_pk, names))


def _known(conversation_pk: int, names: dict[str, str]) -> Submission | None:
    rows = [row for field, name in names.items() for row in turns_named(conversation_pk, name, field=field)]
    if len(set(rows)) > 1:
        raise Conflict("That idempotency_key and that submission_id belong to different submissions.")
    return rows[0] if rows else None


def _reuse(submission: Submission, what: Json) -> None:
    """A retried run has found the turn that its last attempt submitted. Run it again if it failed."""
    with lock_conversation(submission.conversation_id):
        submission.refresh_from_db()
        orphaned = submission.is_open and submission.action == Action.COMPUTE
        failed = submission.status in (Status.ERROR, Status.SKIPPED)
        if orphaned or (failed and submission.error not in HANDOVER_CAUSES):
            submission.reopen(**({} if submission.reply_id else what))


def retry(submission: Submission) -> bool:
    with db.atomic(), lock_conversation(submission.conversation_id) as conversation:
        submission.refresh_from_db()
        if not submission.can_retry:
            return False
        if submission.stopped_by_handover:
            if conversation.is_handed_over:
                raise Conflict(gettext("The conversation is still handed over. Hand it back first."))
            if submission.messages and not submission.reply_id:
                submission.reply_id = new_id()  # As for a turn that had begun, its input moves to the end.
        submission.reopen(reply_id=submission.reply_id)
        dispatch.notify(dispatch.Queue(submission.conversation_id))
        return True
