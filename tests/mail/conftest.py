from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller

from agents_app.runtime.fibers import fiber_attempt
from tests.support.processes import free_port


class MailServer:
    """An SMTP server on loopback. `refusals` are its answers to the next messages."""

    def __init__(self):
        self.port = free_port()
        self.envelopes, self.refusals, self.refused = [], [], []
        self.busy = []  # Addresses to defer once.
        self._controller = None

    def start(self):
        self._controller = Controller(self, "127.0.0.1", self.port, server_hostname="mx", ready_timeout=30)
        self._controller.start()

    def stop(self):
        if self._controller:
            self._controller.stop()
        self._controller = None

    @property
    def messages(self):
        return [message_from_bytes(each.content, policy=policy.default) for each in self.envelopes]

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody@"):
            return "550 No such user"
        if address in self.busy:
            self.busy.remove(address)
            return "452 Mailbox full"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.refusals:
            self.refused.append(message_from_bytes(envelope.content, policy=policy.default))
            return self.refusals.pop(0)
        self.envelopes.append(envelope)
        return "250 OK"


@pytest.fixture
def smtp(settings, monkeypatch):
    server = MailServer()
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", server.port
    monkeypatch.setenv("TEST_SITE_SMTP_PORT", str(server.port))
    monkeypatch.setattr(fiber_attempt, "backoff", lambda attempt, **limits: 0.05)
    server.start()
    yield server
    server.stop()


@pytest.fixture
def configure(settings):
    def change(**values):
        settings.AGENTS = {**settings.AGENTS, **values}

    change(MAIL_DOMAIN="In.Example.com", MAIL_TOKEN="token")
    return change
