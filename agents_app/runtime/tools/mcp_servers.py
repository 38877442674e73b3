"""Keeps connections to MCP servers open between turns, and replaces those that have died.

Pydantic AI connects for each run, and leaves a stdio server's process running for good.
"""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import anyio
import httpx2
from fastmcp.client.transports import StdioTransport
from mcp.shared.exceptions import MCPError
from mcp.types import CONNECTION_CLOSED, REQUEST_TIMEOUT
from pydantic_ai import RunContext
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from agents_app.exceptions import ToolError
from agents_app.runtime.execution import error_reports
from agents_app.runtime.process import event_loop

MAX_CONNECTIONS = 32  # In one process. Each carries any number of calls at once.
IDLE_SECONDS = 300
LIST_SECONDS = 30
UNREACHABLE = "The tool's server cannot be reached, so the call was not made."

T = TypeVar("T")


def pooled(toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
    return _Pooled(toolset) if isinstance(toolset, MCPToolset) else toolset


def is_lost(error: BaseException | None) -> bool:
    """Whether a request got no answer from its server, as opposed to an answer that is an error."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_lost, error.exceptions))
    if isinstance(error, MCPError):
        return error.error.code in (CONNECTION_CLOSED, REQUEST_TIMEOUT)
    return error is not None and is_lost(error.__cause__)


@dataclass
class _Pooled(WrapperToolset[Any]):
    """Holds a connection only during a request, so turns that need several cannot block each other."""

    wrapped: MCPToolset[Any]
    is_down: bool = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *args: Any) -> None:
        pass

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        """A server that is down costs the turn its tools, and not its reply."""
        if not self.is_down:
            try:
                return await self._reconnecting(lambda: self.wrapped.get_tools(ctx))
            except Exception as error:
                self.is_down = True
                error_reports.report("Listing an MCP server's tools", error)
        return {}

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: Any) -> Any:
        try:
            # A call cannot be repeated, so a request that can finds out whether the connection has died.
            await self._reconnecting(self.wrapped.client.list_tools_mcp)
        except Exception as error:
            error_reports.report("Connecting to an MCP server", error)
            raise ToolError(UNREACHABLE) from None
        async with _pool().connected(self.wrapped):
            try:
                return await self.wrapped.call_tool(name, tool_args, ctx, tool)
            except (httpx2.TransportError, anyio.BrokenResourceError, anyio.ClosedResourceError) as error:
                raise MCPError(CONNECTION_CLOSED, "Connection closed") from error

    async def _reconnecting(self, request: Callable[[], Awaitable[T]]) -> T:
        while True:
            async with _pool().connected(self.wrapped) as connection:
                try:
                    async with asyncio.timeout(LIST_SECONDS):
                        result = await request()
                except Exception:
                    connection.closing = True
                    if not connection.has_worked:
                        raise
                else:
                    connection.has_worked = True
                    return result


class _Connection:
    def __init__(self) -> None:
        self.users = 0
        self.has_worked = False
        self.closing = False
        """It takes no new users, and closes once it has none."""
        self.opened = asyncio.Event()
        self.error: Exception | None = None
        self.released = asyncio.Event()


class _Pool:
    def __init__(self) -> None:
        self._connections: dict[int, _Connection] = {}  # By the toolset's id, least recently used first.
        self._changed = asyncio.Event()

    @asynccontextmanager
    async def connected(self, toolset: MCPToolset[Any]) -> AsyncIterator[_Connection]:
        while (connection := self._take(toolset)) is None:
            self._changed.clear()
            await self._changed.wait()
        connection.users += 1
        try:
            await connection.opened.wait()
            if connection.error:
                raise ConnectionError("The MCP server cannot be reached.") from connection.error
            yield connection
        finally:
            connection.users -= 1
            connection.released.set()
            self._changed.set()

    def _take(self, toolset: MCPToolset[Any]) -> _Connection | None:
        connections, key = self._connections, id(toolset)
        if key in connections:
            connections[key] = connection = connections.pop(key)
            return None if connection.closing else connection
        if len(connections) < MAX_CONNECTIONS:
            connections[key] = connection = _Connection()
            event_loop.spawn(self._hold(toolset, connection))
            return connection
        idle = [connection for connection in connections.values() if not connection.users]
        if idle and not any(connection.closing for connection in idle):
            idle[0].closing = True
            idle[0].released.set()
        return None

    async def _hold(self, toolset: MCPToolset[Any], connection: _Connection) -> None:
        """A task of its own, because a connection must be closed by the task that opened it."""
        if isinstance(transport := toolset.client.transport, StdioTransport) and transport.log_file is None:
            transport.log_file = sys.__stderr__  # On a Celery worker, `sys.stderr` has no file descriptor.
        try:
            async with toolset:
                connection.opened.set()
                while connection.users or not connection.closing:
                    connection.released.clear()
                    try:
                        async with asyncio.timeout(IDLE_SECONDS):
                            await connection.released.wait()
                    except TimeoutError:
                        connection.closing |= not connection.users
        except Exception as error:
            connection.error = error
        finally:
            connection.closing = True
            connection.opened.set()
            try:
                with suppress(Exception):  # A dead connection raises its error once more.
                    # This ends a stdio server's process.
                    await toolset.client.close()  # type: ignore[no-untyped-call]
            finally:
                del self._connections[id(toolset)]
                self._changed.set()


_pool = event_loop.one_per_loop(_Pool)
