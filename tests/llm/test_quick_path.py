"""Plain text goes around the SDK, and the result is the same as through it."""

import asyncio
import zlib
from copy import deepcopy
from itertools import pairwise
from random import Random

import pytest
from pydantic_ai.exceptions import ModelConnectionError, ModelRequestTimeout
from pydantic_ai.messages import InstructionPart
from pydantic_ai.models import ModelRequestParameters

from agents_app.llm import tool_schemas
from agents_app.llm.chunks import Translator
from agents_app.llm.deltas import recognise
from agents_app.llm.providers import build_model
from agents_app.models import Usage
from tests.llm.asking import LOOK_UP, ask, built_by_site, named
from tests.llm.clerk import Clerk, stop_at
from tests.llm.standins.raw import APIS, END, chunked, frame, frames, head, sending
from tests.llm.standins.script import Call, Cut, OutOfTokens, Refusal, Text, Thought

SEEDS = range(60)
WORDS = [
    "The kettle ships today. ",
    "It is on its way to you. ",
    "  \n",
    "naïve ",
    "日本語",
    "😀",
    '"\\',
    "\u2028",
]
ODD_WORDS = [
    "a < b",
    "<think>",
    "</think>",
    "[\u200dINST]",
    "<\u200d|end|>",
    "\ud83d",
    "\0",
    "\r\n\r\ndata: x",
]
UNKNOWN = [b": keep-alive\n\n", b'event: ping\ndata: {"type": "ping"}\n\n', b'data: {"choices": []}\n\n']
USAGE = {"prompt_tokens": 3, "completion_tokens": 1, "total_tokens": 4}
CITATION = {"url": "https://shop.example", "title": "Shop", "start_index": 0, "end_index": 1}


def random_text(random):
    words = [
        random.choice(ODD_WORDS if random.random() < 0.2 else WORDS) for _ in range(random.randint(1, 6))
    ]
    return "".join(words)


def random_parts(random, provider):
    def part():
        options = {"token_length": random.randint(1, 9)}
        if random.random() < 0.15:
            options["cut"] = random.choice([Cut.DROP, Cut.END, Cut.ERROR])
        text = random_text(random)
        return random.choice(
            [
                Text(text, **options),
                Text(text, "https://shop.example", **options),
                Text(f"{' ' * random.randint(0, 12)}<think>{text}</think>{random_text(random)}", **options),
                Thought(f"{text}\n\n{random_text(random)}", **options),
                Call("look_up", '{"order": "A-17"}', **options),
            ]
        )

    endings = [[], [], [], [OutOfTokens()], [] if provider == "anthropic" else [Refusal("No.")]]
    return [*(part() for _ in range(random.randint(1, 3))), *random.choice(endings)]


def with_more(event, kind):
    """A delta that says more than its text, as those of some servers do."""
    event = deepcopy(event)
    choice = (event.get("choices") or [{"delta": {}}])[0]
    match kind:
        case "usage":
            event["usage"] = USAGE
        case "finish":
            choice["finish_reason"] = "length"
        case "error":
            event["error"] = {"message": "It broke.", "type": "server_error"}
        case "refusal":
            choice["delta"]["refusal"] = "No. "
        case "citation":
            choice["delta"]["annotations"] = [{"type": "url_citation", "url_citation": CITATION}]
        case "new":
            event["novelty"] = {"text": "x"}
    return event


def random_response(random, provider):
    api, body, last = APIS[provider](), b"", END
    line_end = random.choice(["\n", "\n", "\n", "\r\n", "\r\n", "\r"])
    extra = random.choice(["usage", "finish", "error", "refusal", "citation", "new"])
    share = random.choice([0, 0, 0, 0.05, 0.7])
    for number, event in enumerate(api.events(random_parts(random, provider))):
        if isinstance(event, Cut):
            body += frame(api.stream_error(), line_end) if event is Cut.ERROR else b""
            body = body[: len(body) - random.choice([0, 0, 1, 20])]
            last = b"" if event is Cut.DROP else END
            break
        if isinstance(event, dict):
            event = {**event, "sequence_number": number, "obfuscation": "x" * random.randint(0, 3)}
            event = with_more(event, extra) if number > 2 and random.random() < share else event
        body += frame(event, line_end)
        body += random.choice(UNKNOWN) if random.random() < 0.04 else b""
    cuts = sorted(random.sample(range(1, len(body)), random.choice([0, 3, len(body) // 150])))
    cuts += [i + 3 for i in range(len(body)) if body[i : i + 4] == b"\r\n\r\n" and random.random() < 0.1]
    pieces, headers = [body[a:b] for a, b in pairwise(sorted({0, *cuts, len(body)}))], []
    if random.random() < 0.2:
        gzip, headers = zlib.compressobj(wbits=31), ["Content-Encoding: gzip"]
        pieces = [gzip.compress(piece) + gzip.flush(zlib.Z_SYNC_FLUSH) for piece in pieces]
        pieces += [gzip.flush()] if last else []
    return sending(head(*headers), *map(chunked, pieces), last, keep_open=bool(last))


def outcome(answer):
    # The two transports word a lost connection differently.
    said = "" if isinstance(answer.error, ModelConnectionError) else str(answer.error)
    return (
        answer.message,
        answer.usage,
        answer.step.calls,
        answer.step.finish_reason,
        type(answer.error),
        said,
    )


@pytest.fixture
def translated(monkeypatch):
    """The events that have come out of Pydantic AI."""
    events, chunks = [], Translator.chunks
    monkeypatch.setattr(Translator, "chunks", lambda self, event: events.append(event) or chunks(self, event))
    return events


@pytest.mark.parametrize("provider", list(APIS))
async def test_any_stream_ends_as_it_does_through_the_sdk(raw, provider, translated):
    quick, usual = named(provider, raw.url), built_by_site(provider, raw.url)
    shortened, errors = 0, 0
    for seed in SEEDS:
        raw.answer = random_response(Random(seed), provider)
        expected, usual_events = await ask(usual), len(translated)
        assert outcome(await ask(quick)) == outcome(expected), f"seed {seed}"
        shortened += len(translated) < 2 * usual_events
        errors += expected.error is not None
        translated.clear()
    assert shortened > len(SEEDS) / 2
    assert 0 < errors < len(SEEDS) / 2


@pytest.mark.parametrize(
    "deltas",
    [
        [{"content": text} for text in ("<think>", "Hmm</th", "ink>", "It ", "ships.")],
        [{"content": "<thi"}, {"reasoning": "i"}, {"reasoning": " see"}, {"content": "s ships."}],
    ],
    ids=["it ends a part", "it releases another part's text"],
)
async def test_a_plain_delta_that_comes_out_changed_opens_no_quick_path(raw, deltas):
    first, *last = APIS["ollama"]().events([])
    events = [first, *({**first, "choices": [{"index": 0, "delta": delta}]} for delta in deltas), *last]
    raw.answer = sending(head(), *(chunked(frame(event)) for event in events), END)
    expected = await ask(built_by_site("ollama", raw.url))
    assert expected.error is None
    assert outcome(await ask(named("ollama", raw.url))) == outcome(expected)


@pytest.mark.parametrize("kind", [None, "usage", "finish", "error", "refusal", "citation", "new"])
async def test_an_opening_event_is_left_out_only_if_it_says_nothing(raw, kind):
    first, *rest = APIS["openai-chat"]().events([Text("It ships.", token_length=3)])
    raw.answer = sending(head() + chunked(b"".join(map(frame, [with_more(first, kind), *rest]))) + END)
    expected = await ask(built_by_site("openai-chat", raw.url))
    assert outcome(await ask(named("openai-chat", raw.url))) == outcome(expected)
    assert recognise(frame(rest[0]).strip()).makes_needless(frame(with_more(first, kind))) == (kind is None)


@pytest.mark.parametrize("first", ["It ", "\n\n"])
async def test_opening_text_that_comes_together_is_read_as_the_sdk_reads_it(raw, first):
    """Pydantic AI drops this model's leading space."""
    opening, *last = APIS["ollama"]().events([])
    texts = ({**opening, "choices": [{"index": 0, "delta": {"content": t}}]} for t in (first, "ships", "."))
    raw.answer = sending(head() + chunked(b"".join(map(frame, [opening, *texts, *last]))) + END)
    expected = await ask(built_by_site("ollama", raw.url, "qwen3"))
    assert expected.text == f"{first}ships.".lstrip()
    assert outcome(await ask(named("ollama", raw.url, "qwen3"))) == outcome(expected)


async def test_opening_text_that_comes_together_is_one_event_for_pydantic_ai(raw, translated):
    raw.answer = sending(b"".join([head(), *frames("openai-chat", "word " * 50, 5), END]))
    await ask(named("openai-chat", raw.url))
    assert translated[0].part.content == "word " * 50


async def test_the_text_of_one_read_is_one_chunk(raw, provider):
    raw.answer = sending(b"".join([head(), *frames(provider, "word " * 50, 5), END]))
    assert (await ask(named(provider, raw.url))).deltas == ["word " * 50]


async def test_each_token_arrives_before_the_next_is_sent(raw, provider, translated):
    arrived = asyncio.Queue()

    async def answer(reader, writer):
        writer.write(head())
        for piece in frames(provider, "word " * 50, 5):
            writer.write(piece)
            if b'"word "' in piece:
                await arrived.get()
        writer.write(END)

    raw.answer = answer
    result = await ask(named(provider, raw.url), on_chunk=lambda c: "delta" in c and arrived.put_nowait(c))
    assert (result.deltas, result.error) == (["word "] * 50, None)
    assert len(translated) < 10


async def test_a_deadline_for_the_whole_request_holds_while_text_streams(raw, provider):
    raw.answer = sending(head(), *frames(provider, "word " * 50, 5)[:20])
    answer = await ask(named(provider, raw.url), settings={"request_timeout": 0.5})
    assert isinstance(answer.error, ModelRequestTimeout)


def test_a_stop_closes_the_request_and_counts_what_was_said(clerk, standin, provider, monkeypatch):
    def stopped(name):
        standin.hung_up.clear()
        standin.script([Text("word " * 19 + name + "never" * 20, token_length=5, cut=Cut.HANG)])
        stop_at(Clerk(name), name)
        assert standin.hung_up.wait(30)
        used = Usage.objects.values_list("input_tokens", "output_tokens", "cost", "estimated").latest("pk")
        return Clerk(name).messages[-1]["parts"], used

    parts, used = stopped("quick")
    monkeypatch.setattr(Clerk, "model", built_by_site(provider, standin.url))
    assert stopped("usual")[1] == used
    assert (parts[-1]["text"], used[1]) == ("word " * 19 + "quick", 25)


def test_huge_tools_are_not_kept_for_later_requests():
    def adapted(description):
        tools = tool_schemas.definitions([{**LOOK_UP, "description": description}])
        return model.customize_request_parameters(ModelRequestParameters(function_tools=tools)).function_tools

    def is_kept(description):
        return adapted(description)[0] is adapted(description)[0]

    model = build_model(named("ollama", "http://127.0.0.1:1"))
    assert is_kept("Find an order.")
    assert not is_kept("x" * 200_000)


def test_a_request_is_prepared_again_only_if_it_differs():
    def prepared(instructions):
        parameters = ModelRequestParameters(
            function_tools=tool_schemas.definitions([LOOK_UP]),
            instruction_parts=[InstructionPart(instructions)],
        )
        result = model.prepare_request(settings, parameters)
        assert result == usual.prepare_request(settings, parameters)
        return result[1]

    model, usual = (
        build_model(named("ollama", "http://127.0.0.1:1")),
        built_by_site("ollama", "http://127.0.0.1:1"),
    )
    settings = {"max_tokens": 10, "thinking": False}
    assert prepared("Be brief.") is prepared("Be brief.")
    assert prepared("Be brief.") is not (kind := prepared("Be kind."))
    settings["max_tokens"] = 20
    assert prepared("Be kind.") is not kind
