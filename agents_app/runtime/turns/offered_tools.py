"""Which tools a turn's model is offered: the agent's own, its toolsets' and the provider's."""

from typing import TYPE_CHECKING, Any

from django.core.exceptions import ImproperlyConfigured

from agents_app.models.submission import UNTRUSTED
from agents_app.runtime.definitions import toolsets
from agents_app.runtime.definitions.agents import Turn
from agents_app.runtime.definitions.newer_names import has_hook
from agents_app.runtime.definitions.tools import Tool
from agents_app.runtime.execution import user_code
from agents_app.runtime.turns.agent_values import call_hook
from agents_app.runtime.turns.attempt import Attempt
from agents_app.wire.text import Json

if TYPE_CHECKING:
    from agents_app.runtime.tools.toolsets import Toolsets


class OfferedTools:
    def __init__(self, attempt: Attempt, turn: Turn) -> None:
        self._attempt = attempt
        self._turn = turn
        self._own: dict[str, Tool] = {}
        self._toolsets: Toolsets | None = None
        self.by_name: dict[str, Tool] = {}
        self.native: list[Any] = []
        """The tools that the provider runs."""
        self.instructions = ""
        """What the toolsets add to the agent's."""

    async def load(self, model: object, reply: Json) -> None:
        """Ask the agent for its tools. Call `close` afterwards, even if this raises."""
        self._own = {tool.name: tool for tool in await call_hook(self._attempt, "get_tools", self._turn)}
        self.by_name = self._own
        if toolsets.is_used(self._attempt.agent):
            self.native = await self._chosen("native_tools")
            if chosen := await self._chosen("toolsets"):
                await self._open_toolsets(chosen, model)
                await self.refresh(reply)

    async def close(self) -> None:
        if self._toolsets:
            await self._toolsets.close()

    def describe(self) -> list[Json]:
        return [tool.describe() for tool in self.by_name.values()]

    async def _chosen(self, attribute: str) -> list[Any]:
        if not has_hook(self._attempt.agent, f"get_{attribute}"):
            return toolsets.default_for(self._attempt.agent, attribute, self._turn)
        chosen = await call_hook(self._attempt, f"get_{attribute}", self._turn) or []
        if problem := toolsets.problem_with(attribute, chosen):
            raise ImproperlyConfigured(f"The result of get_{attribute}() {problem}")
        return list(chosen)

    async def _open_toolsets(self, chosen: list[Any], model: object) -> None:
        from pydantic_ai import RunContext, RunUsage

        from agents_app.llm.providers import get_model
        from agents_app.runtime.tools.toolsets import Toolsets

        attempt, turn = self._attempt, self._turn
        ctx = RunContext(
            deps=await call_hook(attempt, "get_deps", turn) if has_hook(attempt.agent, "get_deps") else None,
            model=get_model(model),
            usage=RunUsage(),
            run_id=turn.request_id,
            max_retries=attempt.agent.max_steps,  # For the tools that set no limit.
        )
        opening = Toolsets(chosen, ctx)
        await user_code.call(opening.open)
        self._toolsets = opening

    async def refresh(self, reply: Json) -> None:
        """A toolset may offer other tools for each request."""
        if not self._toolsets:
            return
        from agents_app.llm.prompt import convert

        messages = convert([*(m for m in self._turn.messages if m["id"] != reply["id"]), reply], set())
        tools, self.instructions = await user_code.call(
            self._toolsets.for_step, messages, untrusted=self._turn.source in UNTRUSTED
        )
        self.by_name = dict(self._own)
        for tool in tools:
            if (taken := self.by_name.get(tool.name)) and taken.declared is None:  # A client's gives way.
                raise ImproperlyConfigured(
                    f"Two tools are called {tool.name!r}. Give the toolset a prefix, with .prefixed()."
                )
            self.by_name[tool.name] = tool
