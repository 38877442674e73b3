"""A step whose answer must fit an `output_type`. An invalid one goes back to the model, unseen."""

import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from agents_app.conf import conf
from agents_app.exceptions import IncompleteReply, InvalidOutput
from agents_app.llm.step import Step
from agents_app.wire.messages import final_text, new_id, user_message
from agents_app.wire.reply import Reply
from agents_app.wire.text import Json

logger = logging.getLogger(__name__)

TRY_AGAIN = "[Your answer is not valid:\n{}\nAnswer again, in full, with only the JSON object.]"


@dataclass(kw_only=True)
class TypedStep:
    step: Step
    """It must not stream."""
    validate: Callable[[str], Awaitable[Any]]
    rejected: int = 0
    """How many answers have been invalid, including those before this step."""

    value: Any = field(default=None, init=False)
    """What `validate` gave, unless the model called tools instead of answering."""

    async def run(self, history: Sequence[Json]) -> AsyncGenerator[Json | None, None]:
        """Yields None for each answer that is sent back, and then the chunks of the last response."""
        while True:
            chunks = [chunk async for chunk in self.step.run(history)]
            answer = text_in(chunks)
            if self.step.finish_reason == "content-filter":
                for chunk in chunks:  # They flag the exchange, which keeps it out of later prompts.
                    yield chunk
                raise IncompleteReply(f"The model refused to answer: {answer}", "content-filter")
            try:
                self.value = await self.validate(answer) if self.step.is_final else None
                break
            except InvalidOutput as problem:
                self.rejected += 1
                if self.rejected >= conf().OUTPUT_ATTEMPTS:
                    cause = f"The model's answer did not fit the output type in {self.rejected} attempts."
                    raise InvalidOutput(f"{cause}\n{problem}") from None
                logger.warning("The model's answer did not fit the output type, and it is asked again.")
                said = {"id": new_id(), "role": "assistant", "parts": [{"type": "text", "text": answer}]}
                history = [*history, said, user_message(TRY_AGAIN.format(problem))]
            yield None
        for chunk in chunks:
            yield chunk


def text_in(chunks: list[Json]) -> str:
    reply = Reply("")
    for chunk in chunks:
        reply.apply(chunk)
    return final_text(reply.message)
