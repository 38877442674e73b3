"""Finds the conversations that a mail is for."""

import inspect
from dataclasses import replace
from typing import Any

from agents_app.conf import conf
from agents_app.exceptions import InvalidInput
from agents_app.mail import addresses
from agents_app.mail.message import Email
from agents_app.models.conversation import Address
from agents_app.runtime.definitions import agents
from agents_app.runtime.execution import user_code

MAX_CONVERSATIONS = 100  # As many recipients as RFC 5321 makes a server take.


def route(email: Email, envelope: list[str]) -> dict[Address, Email]:
    """Each conversation, with the mail as that conversation sees it."""
    # Headers also name other people's `support@`. Forwarded mail, though, may name no address of ours.
    recipients = envelope or at_our_domain(email.recipients) or email.recipients
    found: dict[Address, Email] = {}
    for recipient in recipients:
        if (address := addresses.conversation_at(recipient)) and address.agent in agents.classes:
            found[address] = _addressed(email, recipient, envelope, agents.classes[address.agent])
    # An agent that has its conversation already is not asked, or a reply to all would be answered twice.
    replied_to, asked = {address.agent for address in found}, set()
    for recipient in recipients:
        local_part = recipient.rpartition("@")[0]
        slug = local_part.partition("+")[0]
        if slug in agents.classes and slug not in replied_to and local_part not in asked:
            asked.add(local_part)
            agent_class: Any = agents.classes[slug]
            addressed = _addressed(email, recipient, envelope, agent_class)
            if name := user_code.call_blocking(agent_class.route_email, addressed):
                found.setdefault(Address(slug, Address.check_name(name)), addressed)
        if len(found) > MAX_CONVERSATIONS:
            raise InvalidInput(f"The email is addressed to more than {MAX_CONVERSATIONS} conversations.")
    return {
        address: replace(each, automatic=_is_automatic(agents.classes[address.agent], each))
        for address, each in found.items()
    }


def at_our_domain(recipients: list[str]) -> list[str]:
    return [each for each in recipients if each.endswith(f"@{conf().MAIL_DOMAIN}")]


def _addressed(email: Email, recipient: str, envelope: list[str], agent_class: Any) -> Email:
    """The sender is settled before routing, so the conversation and the answer belong to the same person."""
    # Only the envelope shows that an address is ours: a stranger can write their own in both From and To.
    own = addresses.is_own(email.sender, agent_class.from_email, recipient if envelope else "")
    is_relayed = email.reply_to and (own or at_our_domain([email.sender]))
    return replace(email, recipient=recipient, sender=email.reply_to if is_relayed else email.sender)


def _is_automatic(agent_class: Any, email: Email) -> bool:
    if not isinstance(inspect.getattr_static(agent_class, "is_automatic_email"), classmethod | staticmethod):
        return email.automatic  # The site has something of its own by that name, such as a tool.
    return bool(user_code.call_blocking(agent_class.is_automatic_email, email))
