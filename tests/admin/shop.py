"""An agent whose conversations hold some of everything, and ways to read the admin's pages."""

import html
import re
from base64 import b64encode

from django.core.mail import EmailMessage
from django.urls import reverse
from django.utils import timezone
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel

from agents_app import Agent, tool
from agents_app.mail.receiving import receive
from agents_app.models import Fiber
from agents_app.testing import drain


async def scripted(messages, info):
    said = str(messages[-1].parts[-1].content)
    if "Where" in said:
        yield {0: DeltaThinkingPart(content="I should look the order up first.")}
        yield {1: DeltaToolCall("look_up", '{"order": "A-1001"}'), 2: DeltaToolCall("track", "{}")}
    elif said.startswith(("refund", "write_off", "pay_out")):
        yield "I will ask a colleague."
        yield {1: DeltaToolCall(said.split()[0], '{"order": "A-1001"}')}
    else:
        yield "Your order **shipped** on Tuesday."
        if said.endswith("fail"):
            raise RuntimeError("The provider is down.")


class Desk(Agent):
    slug = "admin-desk"
    model = FunctionModel(stream_function=scripted, model_name="scripted")
    from_email = "desk@in.example.com"

    @classmethod
    def route_email(cls, email):
        return email.tag

    @tool(allow_untrusted=True)
    def look_up(self, order: str) -> dict:
        return {"order": order, "status": "shipped"}

    @tool(allow_untrusted=True)
    def track(self) -> str:
        raise ConnectionError("The courier did not answer.")

    @tool(needs_approval=True)
    def refund(self, order: str) -> str:
        return "Refunded."

    @tool(needs_approval="auth.add_group")
    def write_off(self, order: str) -> str:
        return "Written off."

    @tool(needs_approval=True, allow_self_approval=False)
    def pay_out(self, order: str) -> str:
        return "Paid."

    def note(self, payload):
        self.persist_messages(f"Noted {payload}.")

    def digest(self, on_error):
        result = self.save_messages("Sum it up.")
        if result.status == "completed":
            self.send_email(letter("Your digest"))
        elif result.status == "error" and on_error == "raise":
            raise RuntimeError(result.error)

    def stumble(self, payload):
        raise ValueError(payload)

    def flow(self, payload):
        self.fiber.step("first", lambda: "a result")
        if payload == "sleep":
            self.fiber.sleep("nap", 3600)
        elif payload == "wait":
            self.fiber.wait_for_event("paid")
        else:
            self.fiber.step("divide", lambda: 1 / 0, retry=1)


class Hooked(Desk):
    slug = "admin-hooked"

    def on_chat_response(self, result):
        self.send_email(letter(result.text))


class Stuck(Desk):
    slug = "admin-stuck"

    def on_start(self):
        raise ValueError("The start broke.")


def run():
    drain(raise_errors=False)


def ran(row):
    run()
    row.refresh_from_db()
    return row


def interrupted(agent):
    """As the sweep leaves a job whose process died."""
    job = agent.start_fiber("note")
    Fiber.objects.filter(pk=job.pk).update(status="interrupted", finished_at=timezone.now())
    return job


def letter(subject="Your order", to="ada@example.org"):
    return EmailMessage(subject, "It has shipped.", "desk@in.example.com", [to])


def mail(agent, message_id, *, subject="A question", text="Hello", more=""):
    head = f"From: Bob <bob@example.org>\nTo: {agent.slug}+{agent.name}@in.example.com\nSubject: {subject}\n"
    receive(f"{head}Message-ID: {message_id}\n{more}\n{text}\n".encode())
    return agent.emails.last()


def file(media_type, data, name):
    url = f"data:{media_type};base64,{b64encode(data).decode()}"
    return {"type": "file", "mediaType": media_type, "url": url, "filename": name}


def page(row, view="change", *more, model=None):
    meta = (model or row)._meta
    return reverse(f"admin:{meta.app_label}_{meta.model_name}_{view}", args=[row.pk, *more])


def listing(model):
    return reverse(f"admin:agents_app_{model._meta.model_name}_changelist")


def listed(client, model, **query):
    return [row.pk for row in client.get(listing(model), query).context["cl"].result_list]


def words(response):
    """What a person reads in the page's own part."""
    assert response.status_code == 200
    content = response.text.partition("<main")[2]
    spaced = re.sub(r"</?(?:div|dt|dd|td|th|h\d|p|summary|pre)\b[^>]*>", " ", content)
    return " ".join(html.unescape(re.sub("<[^>]*>", "", spaced)).split())


def assert_in_order(text, *phrases):
    for phrase in phrases:
        assert phrase in text, f"{phrase!r} is not in {text!r}"
        text = text.partition(phrase)[2]
