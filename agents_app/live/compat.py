"""Every use of Daphne's internals, and of the Twisted objects behind them. If one is gone, it warns."""

import asyncio
import warnings
import weakref
from collections.abc import Callable, Iterable
from typing import Any

_SLOW_FRAMES = "frames take more CPU"


class DaphneConnection:
    """Flow control for one client. A producer is paused and resumed as the write buffer fills and drains."""

    def __init__(self, protocol: Any) -> None:
        self._protocol = protocol
        self._transport = protocol.transport
        self._early: _EarlyWrite | None = None

    def register_on_socket(self, producer: object) -> None:
        self._transport.unregisterProducer()  # The HTTP channel that the socket was upgraded from.
        self._transport.registerProducer(producer, True)

    def shorten_writes(self) -> None:
        """Twisted asks the event loop whether it may write to a socket, which costs more than to try."""
        transport = self._transport
        if not all(hasattr(transport, name) for name in ("startWriting", "doWrite", "dataBuffer")):
            _warn("doWrite", _SLOW_FRAMES)
            return
        self._early = _EarlyWrite(transport)
        transport.startWriting = self._early.schedule
        # Autobahn's own also colours a line for a debug log that is off, which takes longer than the write.
        self._protocol.sendData = lambda data, *unused, **options: transport.write(data)

    def send_texts(self, texts: Iterable[str]) -> bool:
        """As the socket's ASGI `send`, without its coroutines. False, with none taken, if that is needed."""
        protocol = self._protocol
        if not hasattr(protocol, "serverSend"):
            _warn("serverSend", _SLOW_FRAMES)
            return False
        if not self._early or protocol.state != protocol.STATE_OPEN:
            return False
        self._early.at_once(protocol.serverSend, texts)
        return True

    def abort_socket(self) -> None:
        self._transport.abortConnection()

    def register_on_response(self, producer: object) -> None:
        if self._channel():
            self._protocol.registerProducer(producer, True)

    def unregister_from_response(self) -> None:
        if self._channel():
            self._protocol.unregisterProducer()

    def abort_response(self) -> bool:
        """Returns whether it closed the client's connection."""
        if not (channel := self._channel()):
            return False
        if not hasattr(channel, "forceAbortClient"):
            _warn("forceAbortClient")
            return False
        channel.forceAbortClient()
        return True

    def _channel(self) -> Any:
        """The request's HTTP channel, or None once the client has disconnected."""
        if not hasattr(self._protocol, "channel"):
            _warn("channel")
        return getattr(self._protocol, "channel", None)


class _EarlyWrite:
    """Writes all of a loop iteration's frames as that iteration ends. `at_once` does not wait for that."""

    def __init__(self, transport: Any) -> None:
        self._transport = weakref.ref(transport)  # A cycle would keep a lost client's unsent data.
        self._loop = asyncio.get_running_loop()
        self._is_due = self._is_at_once = False

    def schedule(self) -> None:
        if not (self._is_due or self._is_at_once):
            self._loop.call_soon(self._write, self._transport())
        self._is_due = True

    def at_once(self, send: Callable[[str], None], texts: Iterable[str]) -> None:
        self._is_at_once = True
        try:
            for text in texts:
                send(text)
        finally:
            self._is_at_once = False
            if self._is_due:  # It never is if Daphne does the TLS.
                self._write(self._transport())

    def _write(self, transport: Any) -> None:
        self._is_due = False
        if transport.connected and (transport.disconnecting or transport.doWrite() or transport.dataBuffer):
            type(transport).startWriting(transport)  # It sees to closing, a failure, and what is left over.


def daphne_connection(send: object) -> DaphneConnection | None:
    """The connection behind an ASGI `send`, or None under another server."""
    # Daphne's `send` is a partial of its server's method and the connection's protocol.
    protocol = next(iter(getattr(send, "args", ())), None)
    if hasattr(getattr(protocol, "transport", None), "registerProducer"):
        return DaphneConnection(protocol)
    is_daphne = str(getattr(getattr(send, "func", send), "__module__", "")).startswith("daphne.")
    # A transport of None only means that the client has disconnected.
    if is_daphne and getattr(protocol, "transport", True) is not None:
        _warn("transport")
    return None


def means_client_is_gone(error: Exception) -> bool:
    """ASGI asks for an OSError from `send` on a closed socket. Daphne lets Autobahn's own error through."""
    return isinstance(error, OSError) or type(error).__name__ == "Disconnected"


def _warn(name: str, consequence: str = "a slow client's data may pile up in memory") -> None:
    text = f"This Daphne connection has no usable `{name}`, so {consequence}."
    warnings.warn(text, RuntimeWarning, stacklevel=1)
