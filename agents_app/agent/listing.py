"""The part of `Agent` that lists and titles conversations, and takes feedback on replies."""

from typing import Any

from django.contrib.auth.models import AnonymousUser

from agents_app import access
from agents_app.agent.handle import Handle, newer_property
from agents_app.async_variants import async_variant, blocking
from agents_app.models import Conversation, Feedback
from agents_app.models.conversation import ConversationQuerySet
from agents_app.models.feedback import FeedbackQuerySet
from agents_app.runtime.conversations import feedback, titles
from agents_app.runtime.conversations.locking import change_conversation

ANYONE: Any = object()


class Listing(Handle):
    client_can_delete: bool = False
    """Whether clients may erase a conversation, if `authorize` allows `delete`."""
    allow_feedback: bool = False
    """Whether clients may rate replies."""

    @classmethod
    def conversations(cls, *, owner: Any = ANYONE) -> ConversationQuerySet:
        """This agent's conversations, latest first, without sub-agents'. `owner` is a user or a visitor."""
        rows = Conversation.objects.all() if owner is ANYONE else access.owned_by(owner or AnonymousUser())
        return rows.listed(cls.slug)

    @newer_property
    @blocking
    def title(self) -> str:
        """The title that was set, or else the start of the first message. Empty until there is either."""
        return Conversation.objects.at(self._address).values_list("title", flat=True).first() or ""

    async def atitle(self) -> str:
        return await async_variant(lambda: self.title)()

    @blocking
    def set_title(self, title: str) -> None:
        """An empty title brings back the default."""
        checked = titles.check(title)
        with change_conversation(self._agent) as conversation:
            titles.choose(conversation, checked)

    @newer_property
    def feedback(self) -> FeedbackQuerySet:
        return Feedback.objects.filter(**self._address.filter).order_by("pk")

    @blocking
    def give_feedback(
        self, message_id: str, rating: str | None, *, user: Any = None, comment: str = ""
    ) -> Feedback | None:
        """Rate a reply "up" or "down", in place of what this user said of it before. None withdraws that."""
        return feedback.give(self._agent, message_id, rating, user=user, comment=comment)

    aset_title = async_variant(set_title)
    agive_feedback = async_variant(give_feedback)
