"""Deletes a conversation's Chat SDK state along with the conversation."""

from functools import partial, update_wrapper

from django.db import transaction
from django.db.models.signals import post_delete
from django.dispatch import receiver

from agents_app.models import Conversation
from agents_app.models.base import alias
from agents_app.runtime.process import db
from chat_state import databases
from chat_state.models import Entry, Erasure, Item, Shard


@receiver(post_delete, sender=Conversation)
def erase_with(instance: Conversation, **kwargs: object) -> None:
    erase(alias(), instance.agent, instance.name)
    # No transaction spans two databases. The row commits with the deletion, and stays until it is done.
    for database in databases.others():
        erasure = Erasure.objects.create(agent=instance.agent, parent=instance.name, database=database)
        db.after_commit(update_wrapper(partial(finish, erasure), finish))  # Django logs failures by name.


def finish(erasure: Erasure) -> None:
    with db.atomic():
        # Locked, or a second process could erase what a new conversation of that name has stored since.
        if list(Erasure.objects.filter(pk=erasure.pk).select_for_update(skip_locked=True)):
            erase(erasure.database, erasure.agent, erasure.parent)
            erasure.delete()


def erase(database: str, agent: str, parent: str) -> None:
    shards = Shard.objects.using(database).filter(agent=agent, parent=parent)
    if not shards.exists():
        return
    with transaction.atomic(using=database):
        # The locks keep writers out. A shard that is made meanwhile belongs to whoever comes next.
        for shard in shards.select_for_update().order_by("pk"):
            entries = Entry.objects.using(database).filter(shard=shard)
            Item.objects.using(database).filter(entry__in=entries).delete()
            entries.delete()
            shard.delete()
