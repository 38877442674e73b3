"""Proxies, certificates, timeouts and connections are as with the client that Pydantic AI builds."""

import asyncio
import os
import resource
import socket
import ssl

import httpx2
import pytest
from pydantic_ai.exceptions import ModelConnectionError, ModelTimeoutError

from agents_app.llm import internals, pacing
from agents_app.llm.client import new_client
from tests.llm.asking import LOOK_UP, ask, built_by_site, named
from tests.llm.standins.raw import END, RawServer, chunked, frames, head, sending

FINE = sending(head(), *frames("openai-chat"), END)


@pytest.fixture(autouse=True)
def bare_environment(keys, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


@pytest.fixture(params=[named, built_by_site])
def model_at(request):
    return request.param


@pytest.fixture
async def secure(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    async with RawServer(FINE).running(context) as server:
        yield server


def cause(error):
    """The error that httpx raised."""
    while not isinstance(error, httpx2.TransportError):
        error = error.__cause__
    return error


async def silence(reader, writer):
    await reader.read()


async def test_a_certificate_in_ssl_cert_file_is_trusted(secure, certificate, model_at, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert (await ask(model_at("openai-chat", secure.url))).text == "Fine."


@pytest.mark.parametrize("fault", ["unknown issuer", "wrong host"])
async def test_a_bad_certificate_is_refused(secure, certificate, model_at, monkeypatch, fault):
    url = secure.url
    if fault == "wrong host":
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        url = url.replace("127.0.0.1", "localhost")
    error = cause((await ask(model_at("openai-chat", url))).error)
    assert (type(error), secure.bodies) == (httpx2.ConnectError, [])
    assert "CERTIFICATE_VERIFY_FAILED" in str(error)


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
@pytest.mark.parametrize("exempt", ["", "shop.example", "shop.example, 127.0.0.1", "*"])
async def test_a_proxy_is_used_unless_the_host_is_exempt(raw, monkeypatch, variable, exempt):
    raw.answer = FINE
    async with RawServer(FINE).running() as proxy:
        monkeypatch.setenv(variable, proxy.url.replace("//", "//ann:secret@"))
        monkeypatch.setenv("NO_PROXY", exempt)
        assert (await ask(named("openai-chat", raw.url))).text == "Fine."
    if exempt in ("", "shop.example"):
        assert raw.heads == []
        assert proxy.heads[0].startswith(f"POST {raw.url}/v1/chat/completions ")
        assert "Proxy-Authorization: Basic YW5uOnNlY3JldA==" in proxy.heads[0]
    else:
        assert (len(raw.heads), proxy.heads) == (1, [])


async def test_https_goes_through_a_tunnel(secure, certificate, monkeypatch):
    async def copy(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)

    async def tunnel(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", httpx2.URL(secure.url).port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        try:
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))
        finally:
            far_writer.close()

    async with RawServer(tunnel).running() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert (await ask(named("openai-chat", secure.url))).text == "Fine."
    assert proxy.heads[0].startswith(f"CONNECT {secure.url.removeprefix('https://')} ")


async def test_the_same_request_is_sent(raw, provider):
    raw.answer = sending(head(), *frames(provider), END)
    ours, theirs = named(provider, raw.url), built_by_site(provider, raw.url)
    by_number = {**LOOK_UP, "parameters": {"type": "object", "properties": {"order": {"type": "integer"}}}}
    for tools in ([LOOK_UP], [LOOK_UP], [by_number], []):
        for model in (ours, theirs):
            assert (await ask(model, settings={"extra_body": {"shop": 1}}, tools=tools)).text == "Fine."
        assert sorted(raw.heads[-2].lower().splitlines()) == sorted(raw.heads[-1].lower().splitlines())
        assert raw.bodies[-2] == raw.bodies[-1]


async def test_a_password_in_the_address_is_sent_as_a_header(raw, model_at):
    raw.answer = FINE
    address = raw.url.replace("//", "//ann:secret%21@")
    assert (await ask(model_at("openai-chat", address))).text == "Fine."
    assert "Basic YW5uOnNlY3JldCE=" in raw.heads[0]


async def test_silence_before_the_response_times_out(raw, model_at):
    raw.answer = silence
    answer = await ask(model_at("openai-chat", raw.url), settings={"timeout": httpx2.Timeout(30, read=0.05)})
    assert (type(answer.error), type(cause(answer.error))) == (ModelTimeoutError, httpx2.ReadTimeout)


async def test_silence_within_the_text_times_out_and_keeps_the_text(raw, provider, model_at):
    pieces = frames(provider, "word " * 20 + "never", 5)
    raw.answer = sending(
        b"".join([head(), *pieces[: next(i for i, p in enumerate(pieces) if b"never" in p)]])
    )
    answer = await ask(model_at(provider, raw.url), settings={"timeout": httpx2.Timeout(30, read=0.3)})
    assert (type(answer.error), type(cause(answer.error))) == (ModelTimeoutError, httpx2.ReadTimeout)
    assert answer.text == "word " * 20


async def test_silence_after_later_reads_times_out(raw):
    more = asyncio.Event()

    async def answer(reader, writer):
        writer.write(head())
        await more.wait()
        writer.write(chunked(b"Hello"))
        await reader.read()

    raw.answer, timeout = answer, httpx2.Timeout(30, read=0.5)
    async with new_client() as client, client.stream("POST", raw.url, timeout=timeout) as response:
        more.set()
        body = response.aiter_bytes()
        assert await anext(body) == b"Hello"
        with pytest.raises(httpx2.ReadTimeout, match="fell silent"):
            await anext(body)


@pytest.mark.parametrize(
    ("scheme", "phase", "error"),
    [("https", "connect", httpx2.ConnectTimeout), ("http", "write", httpx2.WriteTimeout)],
)
async def test_a_server_that_reads_nothing_times_out(scheme, phase, error):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"{scheme}://127.0.0.1:{listener.getsockname()[1]}"
        async with new_client() as client:
            with pytest.raises(error):
                await client.post(url, content=bytes(30_000_000), timeout=httpx2.Timeout(0.3, **{phase: 0.1}))


async def test_a_closed_port_is_a_connection_error(model_at):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        answer = await ask(model_at("openai-chat", f"http://127.0.0.1:{reserved.getsockname()[1]}"))
    assert (type(answer.error), type(cause(answer.error))) == (ModelConnectionError, httpx2.ConnectError)


async def test_an_address_that_is_no_url_is_a_connection_error(monkeypatch):
    monkeypatch.setenv("OLLAMA_BASE_URL", "not-a-url/v1")
    assert type((await ask("ollama:any")).error) is ModelConnectionError


async def test_what_came_before_a_lost_connection_reaches_a_slow_reader(raw):
    raw.answer = sending(head(), b"5\r\nHello\r\n", keep_open=False)
    async with new_client() as client, client.stream("POST", raw.url) as response:
        await asyncio.gather(*raw.connections)
        for _ in range(10):  # Until the client's side has closed too.
            await asyncio.sleep(0)
        body = response.aiter_bytes()
        assert await anext(body) == b"Hello"
        with pytest.raises(httpx2.RemoteProtocolError):
            await anext(body)


async def test_a_connection_is_used_again(raw, provider):
    raw.answer = sending(head(), *frames(provider), END)
    texts = [(await ask(named(provider, raw.url))).text for _ in range(3)]
    assert (texts, len(raw.connections)) == (["Fine."] * 3, 1)


@pytest.mark.parametrize("directly", [True, False], ids=["asyncio", "another loop"])
@pytest.mark.parametrize("ending", ["complete", "cut off"])
@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_paced_stream_is_read_in_its_turn_and_to_its_end(
    raw, secure, certificate, monkeypatch, scheme, ending, directly
):
    async def answer(reader, writer):
        pieces = frames("openai-chat", "word " * 60, 5)
        for piece in [head(), *(pieces if ending == "complete" else pieces[:61])]:
            writer.write(piece[:20])  # So a read may end within an event.
            await asyncio.sleep(0.001)
            writer.write(piece[20:])
        writer.write(END if ending == "complete" else b"")
        return ending == "complete"

    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setattr(pacing, "UNPACED_STREAMS", 0)
    monkeypatch.setattr(pacing, "MAX_READS_PER_SECOND", pacing.BATCH / 0.1)
    if not directly:
        monkeypatch.setattr(internals.DirectReads, "of", lambda transport: None)
    server = secure if scheme == "https" else raw
    server.answer = answer
    for _ in range(2):
        result = await ask(named("openai-chat", server.url))
        assert result.text == "word " * 60
        assert result.error is None if ending == "complete" else type(result.error) is ModelConnectionError
        assert len(result.deltas) < 40
    assert len(server.connections) == (1 if ending == "complete" else 2)


@pytest.mark.skipif(resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 2500, reason="too few file descriptors")
async def test_more_than_a_thousand_requests_are_open_at_once(raw):
    everybody = asyncio.Barrier(1050)

    async def answer(reader, writer):
        await everybody.wait()
        writer.write(head() + END)

    raw.answer = answer
    async with new_client() as client:
        responses = await asyncio.gather(
            *(client.post(raw.url, timeout=httpx2.Timeout(120, pool=1)) for _ in range(1050))
        )
    assert {response.status_code for response in responses} == {200}


def test_a_private_name_that_is_gone_is_warned_of(caplog):
    internals._warn.cache_clear()
    assert internals.unread_bytes(object()) == b""
    assert "has no aiohttp.StreamReader._buffer" in caplog.text
