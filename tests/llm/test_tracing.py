"""A request's span and metrics, against each provider's API and on the quick path."""

from agents_app.llm.events import EventStream
from agents_app.models import Usage
from tests.llm.clerk import Clerk
from tests.llm.standins.script import Failure, Text

ERROR = "ModelServerError"


def test_each_request_reports_what_the_provider_said(otel, clerk, standin, provider, pauses, monkeypatch):
    def text_at_hand(self):
        quick.append(text := original(self))
        return text

    quick, original = [], EventStream.text_at_hand
    monkeypatch.setattr(EventStream, "text_at_hand", text_at_hand)
    monkeypatch.setattr(Clerk, "model_settings", {"max_tokens": 2000})
    standin.script(Failure(500), [Text("The kettle ships today, and is on its way.", token_length=2)])
    clerk.save_messages("Where is it?")
    assert any(quick)

    used = Usage.objects.latest("pk")
    refused, answered = otel.attributes(f"chat {used.model}")
    assert refused["error.type"] == ERROR
    assert answered["gen_ai.response.time_to_first_chunk"] > 0
    assert answered["gen_ai.response.id"]
    assert (
        answered.items()
        >= {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": provider.removesuffix("-chat"),
            "gen_ai.request.max_tokens": 2000,
            "gen_ai.usage.input_tokens": used.input_tokens,
            "gen_ai.usage.output_tokens": used.output_tokens,
        }.items()
    )
    assert answered["gen_ai.response.finish_reasons"] == ["stop"]
    tokens = otel.totals("gen_ai.client.token.usage", "gen_ai.token.type", of="sum")
    assert tokens == {"input": used.input_tokens, "output": used.output_tokens}
    assert otel.totals("gen_ai.client.operation.duration", "error.type", of="count") == {ERROR: 1, "-": 1}
    assert otel.totals("gen_ai.client.operation.time_to_first_chunk", of="count") == {"": 1}
