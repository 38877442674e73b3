import pytest
from django.core.exceptions import ImproperlyConfigured
from playwright.sync_api import expect
from pydantic_ai.messages import BinaryContent, ModelRequest, ModelResponse, TextPart, UserPromptPart

from project.local_model import engine, prompt
from tests.support.processes import missing

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"


def letters(text):
    """What Markdown's rendering leaves alone."""
    return "".join(filter(str.isalpha, text))


@pytest.mark.timeout(600)  # The first run downloads the model.
def test_a_command_streams_the_real_model_into_the_page_and_a_reload_loses_nothing(demo, sign_in):
    try:
        engine.download(SMALLEST)
    except ImproperlyConfigured as error:
        missing(f"the local model ({error})")
    # One thread: several wait for each other at every layer, which crawls beside other tests.
    demo.start(DEMO_LOCAL_MODEL=SMALLEST, RAYON_NUM_THREADS="1", CANDLE_NUM_THREADS="1")
    page = sign_in("customer")
    expect(page.get_by_text("SmolLM2-135M-Instruct, a tiny model")).to_be_visible()
    reply = page.locator(".ac-message[data-from=assistant]")

    with demo.submit("Write a long story about a dragon who loves tea.") as command:
        page.wait_for_selector(".ac-message[data-from=assistant][aria-busy=true]", timeout=120_000)
        page.reload()
        whole = command.stdout.read()
    assert command.returncode == 0

    expect(reply).to_have_attribute("aria-busy", "false")
    assert len(whole.split()) > 20
    assert letters(reply.inner_text()) == letters(f"Assistant {whole}")


def test_a_long_history_is_cut_to_its_newest_messages():
    history = []
    for number in range(500):
        history += [ModelRequest([UserPromptPart(f"{number} " * 100)]), ModelResponse([TextPart("Yes.")])]
    picture = BinaryContent(b"", media_type="image/png")
    chat = prompt.to_chat("Be brief.", [*history, ModelRequest([UserPromptPart(["And this?", picture])])])

    assert chat[0] == {"role": "system", "content": "Be brief."}
    assert chat[-3]["content"].startswith("499 ")
    assert chat[-1] == {"role": "user", "content": "And this?\n[A file you cannot open.]"}
    assert sum(len(message["content"]) for message in chat[1:]) <= prompt.HISTORY_BYTES


def test_a_huge_message_is_cut_between_characters():
    history = [ModelResponse([TextPart("Hello.")]), ModelRequest([UserPromptPart("a" + "茶" * 100_000)])]
    instructions, message = prompt.to_chat("é" * 100_000, history)

    assert instructions["content"] == "é" * (prompt.INSTRUCTION_BYTES // 2)
    assert message["content"] == "a" + "茶" * ((prompt.HISTORY_BYTES - 1) // 3)
