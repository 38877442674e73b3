"""Signed reply addresses: whoever has been given one may write to its conversation."""

import re

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.crypto import constant_time_compare, salted_hmac

from agents_app.conf import conf
from agents_app.mail.headers import addresses_in
from agents_app.models import Conversation
from agents_app.models.conversation import Address
from agents_app.runtime.conversations import creating
from agents_app.runtime.definitions import agents
from agents_app.runtime.definitions.agents import AgentLike

# A number and hexadecimal, since names can outgrow a local part's 64 characters and servers change case.
_SIGNED = re.compile(r"reply\+([0-9]{1,18})-([0-9a-f]{32})@")


def reply_address(agent: AgentLike) -> str:
    if not (domain := conf().MAIL_DOMAIN):
        raise ImproperlyConfigured("Set AGENTS['MAIL_DOMAIN'] to the domain whose mail reaches this site.")
    pk, _ = creating.ensure(agent)
    return f"reply+{pk}-{_signature(pk, agent._address, settings.SECRET_KEY)}@{domain}"


def conversation_at(recipient: str) -> Address | None:
    """The conversation whose reply address this is, given in lower case."""
    if not (match := _SIGNED.match(recipient)):
        return None
    if not (conversation := Conversation.objects.filter(pk=match[1]).defer("state").first()):
        return None
    keys = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
    expected = (_signature(conversation.pk, conversation.address, key) for key in keys)
    return conversation.address if any(constant_time_compare(each, match[2]) for each in expected) else None


def is_own(address: str, from_email: object, recipient: str) -> bool:
    """Whether the site sends from this address or receives at it, so that an answer would reach nobody."""
    known = [from_email, settings.DEFAULT_FROM_EMAIL, settings.SERVER_EMAIL, recipient]
    if any(address in addresses_in(str(each)) for each in known):
        return True
    local_part, _, domain = address.rpartition("@")
    return domain == conf().MAIL_DOMAIN and local_part.partition("+")[0] in {"reply", *agents.classes}


def _signature(pk: int, address: Address, key: str | bytes) -> str:
    return salted_hmac("agents_app.mail.reply", f"{pk}/{address}", key, algorithm="sha256").hexdigest()[:32]
