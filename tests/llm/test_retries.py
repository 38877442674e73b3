import pytest
from pydantic_ai.models.fallback import FallbackModel

from agents_app.models import RateLimit, ToolCall
from tests.llm.asking import ask, built_by_site, named
from tests.llm.clerk import Clerk
from tests.llm.standins.raw import END, frames, head, sending
from tests.llm.standins.script import Call, Cut, Failure, Pings, Text, Thought

BREAKS = [Cut.DROP, Cut.END, Cut.ERROR]


def test_errors_before_output_are_retried_with_backoff(clerk, standin, provider, pauses):
    standin.script(Failure(500), Failure(429, headers={"Retry-After": "45"}), Failure(529))
    assert clerk.save_messages("Hello").text == "Fine."
    assert standin.requests == [standin.requests[0]] * 4
    first, asked, third = pauses
    assert (0.5 <= first <= 1, asked, 2 <= third <= 4) == (True, 45, True)
    assert RateLimit.objects.get().name == provider.removesuffix("-chat")


def test_streams_that_break_before_output_are_retried(clerk, standin, pauses):
    standin.script(*([cut] for cut in BREAKS))
    assert clerk.save_messages("Hello").text == "Fine."
    assert len(pauses) == 3


@pytest.mark.parametrize("provider", ["anthropic"])
def test_a_part_that_was_only_opened_is_no_output(clerk, standin, pauses):
    standin.script([Thought("", cut=Cut.ERROR)])
    assert [part["type"] for part in clerk.save_messages("Hello").message["parts"]] == ["step-start", "text"]


def test_attempts_are_limited_and_the_sdks_add_none(clerk, standin, pauses, settings):
    settings.AGENTS = {**settings.AGENTS, "MODEL_ATTEMPTS": 2}
    standin.script(Failure(503), Failure(503))
    assert clerk.save_messages("Hello").status == "error"
    assert len(standin.requests) == 2
    assert clerk.save_messages("Hello again").text == "Fine."


def test_a_stream_that_breaks_after_output_fails_and_keeps_its_text(clerk, standin):
    for cut in BREAKS:
        standin.script([Thought("Hmm"), Text("Half a reply", cut=cut)])
        result = clerk.save_messages("Hello")
        assert (cut, result.status, result.text) == (cut, "error", "Half a")
    assert len(standin.requests) == 3
    assert clerk.save_messages("Hello again").text == "Fine."


def test_a_call_whose_stream_ends_early_is_not_run(clerk, standin):
    standin.script([Call("look_up", "", cut=Cut.END)])
    assert clerk.save_messages("Hello").status == "error"
    assert not ToolCall.objects.exists()
    assert clerk.save_messages("Hello again").text == "Fine."


def test_what_waiting_cannot_mend_is_not_retried(clerk, standin, provider, pauses):
    standin.script([Thought("Hmm"), Text("Hello.")])
    clerk.save_messages("Hello")
    for_a_day = Failure(429, "Slow down.", headers={"Retry-After": "86400"})
    for failure in (Failure(401, "Invalid key."), standin.api(provider).no_credit, for_a_day):
        standin.script(failure)
        result = clerk.save_messages("Hello")
        assert result.status == "error"
        assert failure.message in result.error
    assert (len(standin.requests), pauses) == (4, [])
    assert not RateLimit.objects.exists()  # Nobody else is paused either.


@pytest.mark.parametrize("provider", ["openai", "openai-chat"])
async def test_a_wait_that_is_asked_for_in_words_is_kept(standin, provider, pauses):
    waits = {"try again in 11.054s": 11.054, "try again in 1m30s": 90, "retry after 26 seconds": 26}
    waits |= {"retry in 26.5s": 26.5, "retry after 1500 milliseconds": 1.5}
    for words in [*waits, "try again in 20ms"]:
        standin.script(
            [Failure(429, f"Rate limit reached. Please {words}.", "rate_limit_exceeded")], [Text("Hi.")]
        )
        assert (await ask(standin.model(provider))).text == "Hi."
    assert pauses.pop() <= 1
    assert pauses == list(waits.values())


@pytest.mark.parametrize("models", [1, 2], ids=["alone", "with a fallback"])
async def test_a_model_that_the_site_built_is_asked_as_often_as_any(standin, provider, pauses, models):
    standin.rule = lambda body: Failure(503, headers={"retry-after-ms": "1"})
    model = built_by_site(provider, standin.url)
    assert (await ask(model if models == 1 else FallbackModel(model, model))).error
    assert (len(standin.requests), model.client.max_retries) == (4 * models, 2)


async def test_a_deadline_that_passes_before_output_is_retried(raw, pauses):
    async def answer(reader, writer):
        return await sending(head(), *([*frames("openai-chat"), END] if pauses else []))(reader, writer)

    raw.answer = answer
    result = await ask(named("openai-chat", raw.url), settings={"first_event_timeout": 0.5})
    assert (result.text, result.error) == ("Fine.", None)


@pytest.mark.parametrize(("provider", "by_site"), [("anthropic", False), ("openai-chat", True)])
def test_a_stream_that_only_pings_has_not_stalled(clerk, standin, provider, by_site, settings, monkeypatch):
    if by_site:
        monkeypatch.setattr(Clerk, "model", built_by_site(provider, standin.url))
    clerk.save_messages("The first request imports the SDK.")
    settings.AGENTS = {**settings.AGENTS, "STALL_SECONDS": 0.8}
    standin.script([Pings(1.2), Text("Thought through.")])
    assert clerk.save_messages("Think hard").text == "Thought through."
