"""Turns a feed's events into the frames that one socket needs. It does no I/O."""

from collections.abc import Callable, Iterator
from typing import Any

from agents_app.live import frames, widget
from agents_app.live.reading import Ending, Stream, Transcript, Update
from agents_app.models import Status
from agents_app.models.conversation import Address
from agents_app.runtime.conversations import client_history
from agents_app.wire.reply import Reply
from agents_app.wire.text import dumps

Frames = Iterator[str]


class FrameBuilder:
    def __init__(
        self, *, for_widget: bool, addressed: Callable[[str], str] = str, viewer: Any = None
    ) -> None:
        self.requests: set[str] = set()
        """The open turns that this socket asked for."""
        self.own_clear = 0
        self.own_state = 0
        """Versions that this socket caused. It has applied them already, and may have moved on."""
        self._last_sent: str | None = None  # Its newest request, until it is next given a snapshot.
        self._for_widget = for_widget
        self._addressed = addressed
        self._viewer = viewer
        self._stream: Stream | None = None
        self._seen = 0
        self._held = False  # It has been offered the stream, and gets no chunks until it accepts.
        self._recovering = False
        self._probe: dict[str, Any] | None = None  # A probe that was told to wait.
        self._failure_offered: str | None = None
        self._last_ended: str | None = None
        self._handed_over = False

    def sending(self, request_id: str, *, keeps_transcript: bool) -> None:
        """A client that repeats a request has missed something, so it is not taken to be up to date."""
        self._last_sent = request_id if keeps_transcript and not self.is_open(request_id) else None

    def is_open(self, request_id: str) -> bool:
        """Whether this socket knows of an unfinished turn for that request."""
        return request_id in self.requests or bool(self._stream and self._stream.request_id == request_id)

    def needs_snapshots(self, request_id: str) -> bool:
        """The sender has its message, and builds the reply itself. The widget needs both as HTML."""
        return self._for_widget or request_id != self._last_sent

    def initial_frames(self, address: Address, update: Update, initial_state: Any) -> Frames:
        has_state = update.state is not None or initial_state is not None
        yield frames.frame("identity", name=address.name, agent=address.agent, stateFollows=has_state)
        if has_state:
            yield frames.state(update.state_or(initial_state))
        self.own_state = update.state_version
        self._stream, self._seen, self._held = update.stream, update.chunks, True
        # The client does not fetch the history again when it reconnects, so this is what repairs it.
        yield self.snapshot(update.transcript, connected_at=update.version)
        yield from self._handover(update)
        yield from self._open_turn(update)
        if update.stream:
            yield frames.frame("stream_resuming", id=update.stream.request_id)
            yield from self._recovery()
        elif update.queued:
            yield frames.frame("stream_pending", id=update.queued)

    def update(self, update: Update) -> Frames:
        if update.cleared > self.own_clear:
            yield frames.frame("chat_clear")
        yield from self._handover(update)
        # One snapshot covers all the turns that ended. Until the end frame, a client shows its own copy of a
        # reply over a snapshot. It then moves that copy behind what was its last message when the reply
        # began. So the snapshot is sent again if a turn did not complete, or if other turns were queued.
        others_queued = len(update.endings) > 1 or update.stream or update.transcript.waiting
        must_resend = (
            others_queued or update.cleared or any(e.status != Status.COMPLETED for e in update.endings)
        )
        for ending in update.endings:
            if ending.stream and not update.cleared:
                yield from self._follow(ending.stream, len(ending.stream.bodies), offer=False)
            if ending is update.endings[-1] and update.history_changed and not update.cleared:
                yield self.snapshot(update.transcript, streaming=ending.stream is None)
            yield from self._end(ending)
        if update.history_changed and (must_resend or not update.endings):
            yield self.snapshot(update.transcript)
        for entry in update.answered:
            yield self._addressed(
                frames.updated(widget.page([entry], self._viewer)[0][0] if self._for_widget else entry.json)
            )
        if update.state is not None and update.state_version > self.own_state:
            self.own_state = update.state_version
            yield frames.state(update.state["value"])
        if update.stream:
            yield from self._follow(update.stream, update.chunks, offer=True)
        elif self._probe is not None and not update.queued:
            yield from self._nothing_to_resume(reason="idle")
        yield from self._open_turn(update)

    def new_chunks(self, chunks: int) -> Frames:
        assert self._stream is not None
        first, self._seen = self._seen, chunks
        yield from self._recovery()
        if not self._held:
            for seq in range(first, chunks):
                yield frames.chunk(self._stream, seq, self._addressed)

    def probed(self, probe_id: object, update: Update) -> Frames:
        self._probe = {"probeId": probe_id}
        if self._stream:
            yield from self._offer(self._stream)
        elif update.queued:
            yield frames.frame("stream_pending", id=update.queued, **self._probe)
        elif update.failed and update.failed != self._last_ended:
            self._failure_offered, self._probe = update.failed, None
            yield frames.frame("stream_resuming", id=update.failed, probeId=probe_id)
        else:
            yield from self._nothing_to_resume(reason="idle")

    def acknowledged(self, request_id: str, *, as_replay: bool = True) -> Frames:
        if self._stream and self._stream.request_id == request_id:
            if self._held:  # A second ack must not repeat the chunks.
                self._held = False
                for seq in range(self._seen):
                    yield frames.chunk(self._stream, seq, self._addressed, replay=as_replay)
            if as_replay:
                yield frames.replay_complete(self._stream)
        elif request_id == self._failure_offered:
            self._last_ended = request_id
            yield frames.done(request_id, Status.ERROR, replay=True)
        elif as_replay:
            yield frames.done(request_id, Status.COMPLETED, replay=True)

    def snapshot(
        self, transcript: Transcript, *, connected_at: int | None = None, streaming: bool = True
    ) -> str:
        self._last_sent = None
        reply, connect = self._partial_reply() if streaming else [], connected_at is not None
        entries, older = transcript.fitting(*reply, for_widget=self._for_widget)
        if self._for_widget:
            page, more = widget.page(entries, self._viewer)
            return self._addressed(
                frames.snapshot(page, connect=connect, version=connected_at, older=older or more)
            )
        return self._addressed(frames.snapshot(frames.transcript(entries, older), connect=connect))

    def _handover(self, update: Update) -> Frames:
        if update.handed_over not in (None, self._handed_over):
            self._handed_over = not self._handed_over
            yield dumps({"type": "handover", "handedOver": self._handed_over})

    def _open_turn(self, update: Update) -> Frames:
        if self._for_widget and update.turn:
            yield widget.turn_frame(update.turn)

    def _partial_reply(self) -> list[client_history.Entry]:
        """A snapshot in mid-stream holds the reply so far."""
        if self._stream is None or self._stream.continuation or self._held or not self._seen:
            return []
        reply = Reply(self._stream.reply_id).replay(self._stream.bodies[: self._seen])
        return [client_history.entry(self._stream.reply_id, dumps(reply.message), False)]

    def _follow(self, stream: Stream, chunks: int, *, offer: bool) -> Frames:
        if stream is not self._stream:
            self._stream, self._seen, self._held = stream, 0, False
            if self._probe is not None:
                yield from self._offer(stream) if offer else self._nothing_to_resume(reason="idle")
        yield from self.new_chunks(chunks)

    def _offer(self, stream: Stream) -> Frames:
        if stream.request_id in self.requests:  # It is reading this stream already, and would get it twice.
            yield from self._nothing_to_resume(reason=None)
            return
        probe, self._probe, self._held = self._probe or {}, None, True
        yield frames.frame("stream_resuming", id=stream.request_id, **probe)

    def _nothing_to_resume(self, *, reason: str | None) -> Frames:
        probe, self._probe = self._probe or {}, None
        yield frames.frame("stream_resume_none", reason=reason, **probe)

    def _recovery(self) -> Frames:
        assert self._stream is not None
        interrupted_at = self._stream.interrupted_at
        if (now := interrupted_at is not None and self._seen <= interrupted_at) != self._recovering:
            self._recovering = now
            yield frames.recovering(self._stream.request_id, now)

    def _end(self, ending: Ending) -> Frames:
        if ending.stream:
            if self._recovering:
                yield frames.recovering(ending.request_id, False)
            self._stream, self._recovering, self._last_ended = None, False, ending.request_id
        elif ending.request_id not in self.requests and not self._for_widget:
            return  # Only the socket that asked for a turn is told that it never ran.
        self.requests.discard(ending.request_id)
        continuation = bool(ending.stream and ending.stream.continuation)
        yield frames.done(
            ending.request_id,
            ending.status,
            error=ending.error,
            continuation=continuation,
            messageIds=ending.message_ids or None,
            version=ending.version if self._for_widget else None,
        )
