"""Deletes a conversation safely while its work runs, and when its subject is deleted."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from typing import Any

from django.apps import apps
from django.db import connections, models, transaction
from django.db.models.signals import post_delete
from django.utils import timezone

from agents_app.models import Conversation, Fiber, Submission, Usage
from agents_app.models.base import alias
from agents_app.models.message import BATCH
from agents_app.runtime.conversations import subjects
from agents_app.runtime.definitions import agents, budgets
from agents_app.runtime.execution import bus, heartbeat
from agents_app.runtime.files import transfers
from agents_app.runtime.process import db

logger = logging.getLogger(__name__)

COMMIT_GRACE = timedelta(minutes=1)  # A subject in another database may commit after its conversation.

Candidate = tuple[Conversation, type[models.Model]]

_checked_up_to = 0


def before_deleting(instance: Conversation, **kwargs: Any) -> None:
    """Stop the conversation's running work, which could still add rows, and delete its related rows."""
    address, rows = instance.address, Conversation.objects.filter(pk=instance.pk)
    if not (versions := list(rows.locked().values_list("version", flat=True))):
        return
    for work in (Submission, Fiber):
        held = work.objects.open().filter(conversation=instance).select_for_update()
        for token in held.values_list("lease_token", flat=True):
            db.after_commit(lambda token=token: heartbeat.lost(token))  # type: ignore[misc]
    list(rows.select_for_update().values_list("pk"))  # From now on, nothing new can point to it.
    _anonymize(instance)
    transfers.erase(instance.pk)
    for link in Conversation._meta.related_objects:
        if (model := link.related_model)._meta.app_label == Conversation._meta.app_label:
            model._base_manager.filter(**{link.field.name: instance}).delete()
    db.after_commit(lambda: bus.publish(address, bus.Changed(versions[0] + 1)))


def _anonymize(conversation: Conversation) -> None:
    """What was spent, and the admin's log of what staff did, outlive the conversation. Its name does not."""
    usage = Usage.objects.filter(conversation=conversation)
    # This month's usage keeps its owner, or they could renew their budget by deleting a conversation.
    (_before_this_month(usage) if budgets.may_count_by_owner() else usage).update(owner=None)
    usage.update(erased_agent=conversation.agent, conversation=None, submission=None, open_at_chunk=None)
    if apps.is_installed("django.contrib.admin"):
        entries = apps.get_model("admin", "LogEntry").objects.filter(
            content_type__app_label=Conversation._meta.app_label,
            content_type__model=Conversation._meta.model_name,
            object_id=str(conversation.pk),
        )
        entries.update(object_repr=f"{conversation.agent}/(erased)")


def forget_owners() -> bool:
    """Clear the owner of erased usage once no budget counts it. Returns whether more may be left."""
    rows = _before_this_month(Usage.objects.filter(conversation=None, owner__isnull=False))
    if pks := list(rows.values_list("pk", flat=True)[:BATCH]):
        db.transact(lambda: Usage.objects.filter(pk__in=pks).update(owner=None))
    return len(pks) == BATCH


def _before_this_month(usage: models.QuerySet[Usage]) -> models.QuerySet[Usage]:
    return usage.filter(created_at__lt=budgets.start_of("month"))


def watch(model: type[models.Model]) -> None:
    """Listen for deletes of this model. Only subjects' models are watched: a receiver slows bulk deletes."""
    for sender in {model, model._meta.concrete_model}:
        post_delete.connect(_after_deleting, sender=sender)


def _after_deleting(sender: type[models.Model], instance: models.Model, using: str, **kwargs: Any) -> None:
    linked = Conversation.objects.filter(**subjects.key_of(instance), subject_database__in=[using, ""])
    erase = partial(_erase_orphans, ((conversation, sender) for conversation in linked.defer("state")))
    if using == alias():
        erase()
    else:  # A rollback there would bring back the subject, and not its conversations.
        transaction.on_commit(erase, using=using, robust=True)


def sweep_orphans() -> bool:
    """Find subjects that were deleted without a signal. Each call checks the next batch, in a cycle."""
    global _checked_up_to
    # Without an agent's `context()`, a subject in a tenant's schema would seem to be gone.
    linked = Conversation.objects.filter(agent__in=list(agents.classes)).exclude(subject_type=None)
    committed = models.Q(subject_database__in=[alias(), ""])
    settled = linked.filter(committed | models.Q(updated_at__lt=timezone.now() - COMMIT_GRACE))
    settled = settled.filter(pk__gt=_checked_up_to, created_at__lt=timezone.now() - COMMIT_GRACE)
    batch = list(settled.defer("state").order_by("pk")[: BATCH * 4])
    _checked_up_to = batch[-1].pk if len(batch) == BATCH * 4 else 0
    _erase_orphans(_candidates(batch))
    return False


def _erase_orphans(candidates: Iterable[Candidate]) -> None:
    failures: list[tuple[Conversation, Exception]] = []
    for conversation, model in candidates:
        try:
            # A savepoint, so that a query which fails does not spoil the site's own transaction.
            with db.atomic() if connections[alias()].in_atomic_block else nullcontext():
                if subjects.is_gone(conversation, model):
                    conversation.delete()
        except Exception as error:
            failures.append((conversation, error))
    if failures:
        text = "Conversations that could not be checked for a subject, and are kept: %d, such as %s."
        logger.error(text, len(failures), failures[0][0], exc_info=failures[0][1])


def _candidates(batch: list[Conversation]) -> Iterator[Candidate]:
    """The conversations whose subject seems to be gone, found with one query per model and database."""
    groups: dict[tuple[int | None, str], list[Conversation]] = defaultdict(list)
    for conversation in batch:
        groups[conversation.subject_type_id, conversation.subject_database].append(conversation)
    for (type_id, database), group in groups.items():
        if model := subjects.model_of(type_id):
            watch(model)
            try:
                found = subjects.rows_in(database, model).filter(pk__in=[each.subject_id for each in group])
                present = set(map(str, found.values_list("pk", flat=True)))
            except Exception:  # Its table, or its database, may be there only within a tenant.
                present = set()
            yield from ((each, model) for each in group if each.subject_id not in present)
