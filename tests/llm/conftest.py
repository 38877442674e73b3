import pytest

from agents_app.llm import limiting, step
from tests.llm.clerk import Clerk
from tests.llm.standins.raw import RawServer
from tests.llm.standins.server import StandIn


@pytest.fixture(scope="session")
def running_standin():
    with StandIn() as server:
        yield server
        server.shutdown()


@pytest.fixture
def keys(monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OLLAMA_API_KEY"):
        monkeypatch.setenv(name, "only-for-tests")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def standin(running_standin, keys):
    running_standin.reset()
    yield running_standin
    # Retries can hide a refusal. A test that expects one takes it off the list.
    assert running_standin.refusals == []


@pytest.fixture(params=["openai", "openai-chat", "anthropic"])
def provider(request):
    """One for each API. Ollama shares Chat Completions, and is added where it might differ."""
    return request.param


@pytest.fixture
def clerk(transactional_db, standin, provider, monkeypatch):
    monkeypatch.setattr(Clerk, "model", standin.model(provider))
    return Clerk("counter")


@pytest.fixture
def pauses(monkeypatch):
    """The waits between retries, which are recorded instead of slept."""
    recorded, choose, shared = [], step.pause_before_retry, limiting.pause_for_everyone

    def record(error, attempt):
        if (pause := choose(error, attempt)) is None:
            return None
        recorded.append(pause)
        return 0

    monkeypatch.setattr(step, "pause_before_retry", record)
    monkeypatch.setattr(limiting, "pause_for_everyone", lambda error: shared(error) and 0)
    return recorded


@pytest.fixture
async def raw(keys):
    async with RawServer(answer=None).running() as server:
        yield server
