"""Every turn of a thread gets a delivery, which reads the reply from the turn's chunk log as it grows."""

from hashlib import sha256

from django.utils.translation import gettext

from agents_app.conf import conf
from agents_app.models import Submission
from agents_app.models.fiber import Kind
from agents_app.models.submission import SAFE_ERROR
from agents_app.runtime.fibers import jobs
from agents_app.runtime.process import db
from agents_app.runtime.waiting.waits import Waiter
from agents_app.wire.messages import is_internal, text_of
from agents_app.wire.reply import Reply
from agents_app.wire.text import Json
from chat_state.bridge import mentions
from chat_state.bridge.bot import Bot

LANE = "reply"
RECIPIENT = "messenger_recipient"  # In a turn's metadata.


def record(conversation: Bot, submission: Submission) -> None:
    """In the transaction that begins the turn, so deliveries are in the turns' order and none is missed."""
    key, began = f"reply:{submission.pk}", submission.started_version
    # A continuation extends a message that has been posted. A retry says again what its turn had said.
    tried = conversation.fibers.filter(idempotency_key=key).first()
    skip = tried.payload["skip"] if tried else len(text_of(submission.base))
    jobs.enqueue(
        conversation,
        kind=Kind.DELIVERY,
        lane=LANE,
        callback="_post_reply",
        payload={"turn": submission.pk, "began": began, "skip": skip},
        idempotency_key=f"{key}:{began}" if tried else key,
        max_attempts=conf().DELIVERY_ATTEMPTS,
        source=submission.source,
        origin_turn=submission.pk,
        origin_fiber=None,
    )


def record_from_staff(conversation: Bot, message_id: str, name: str, text: str) -> None:
    """The bot posts it, so the text says who wrote it. It shares the lane of the agent's replies."""
    jobs.enqueue(
        conversation,
        kind=Kind.DELIVERY,
        lane=LANE,
        callback="_post_staff_reply",
        payload={"text": f"{name or gettext('Staff')}:\n\n{text}"},
        idempotency_key=f"staff:{sha256(message_id.encode()).hexdigest()}",
        max_attempts=conf().DELIVERY_ATTEMPTS,
    )


class WholeText:
    """A reply that is complete from the start."""

    def __init__(self, text: str) -> None:
        self.text = mentions.escape(text, is_whole=True)
        self.is_whole = True
        self.recipient: Json = {}

    async def grow(self) -> None:
        """There is no more to wait for."""


class GrowingText:
    """What the platform may see of a reply: its text, and no reasoning, tool call or error."""

    def __init__(self, conversation: Bot, payload: Json) -> None:
        self.text = ""
        self.is_whole = False
        self.recipient: Json = {}
        self._conversation = conversation
        self._began, self._skip = payload["began"], payload["skip"]
        self._row = conversation.submissions.filter(pk=payload["turn"]).defer("messages")
        self._reply: Reply | None = None
        self._chunks = 0

    async def grow(self) -> None:
        """Wait for more text, or for the end. Like any waiter, it runs the turn if nobody else does."""
        await Waiter(self._conversation._address).until(self._read)

    def _read(self) -> bool | None:
        before = self.text
        with db.snapshot():
            turn = self._row.filter(started_version=self._began).first()
            bodies = turn.chunk_bodies(self._chunks) if turn and turn.is_open else []
        if turn is None:  # It is being retried, under a delivery of its own.
            self.is_whole = True
        elif turn.is_open:
            self._reply = (self._reply or Reply(turn.reply_id, turn.base)).replay(bodies)
            self._chunks += len(bodies)
            self.text = mentions.escape(self._visible(self._reply.message), is_whole=False)
            self.recipient = turn.metadata.get(RECIPIENT, {}) if isinstance(turn.metadata, dict) else {}
        else:
            error = turn.public_error
            apology = str(self._conversation.apology) if error == SAFE_ERROR else error
            text = "\n\n".join(filter(None, [self._visible(turn.reply), apology]))
            self.text, self.is_whole = mentions.escape(text, is_whole=True), True
        return self.is_whole or self.text != before or None

    def _visible(self, message: Json | None) -> str:
        return "" if message is None or is_internal(message) else text_of(message)[self._skip :].lstrip()


Text = GrowingText | WholeText
