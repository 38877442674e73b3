"""Other people's words in a message: what it replies to or forwards."""

from dataclasses import replace

from chat_sdk import Author, Message

LONGEST_CONTEXT = 4000
"""Characters that are shown of a message which is only referred to."""


def name_of(author: Author) -> str:
    return " ".join((author.full_name or author.user_name).split())


def block(heading: str, text: str) -> str:
    """Each line is marked, so that a quote cannot pass for the sender's own words."""
    return "\n".join([f"[{' '.join(heading.split())}]", *(f"> {line}" for line in text.splitlines())])


def shortened(text: str, limit: int = LONGEST_CONTEXT) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"


def speaker(message: Message) -> str:
    return "you" if message.author.is_me else name_of(message.author)


def added(message: Message, heading: str, quoted: Message) -> Message:
    """The message, followed by the quoted one's text and files."""
    if is_empty(quoted):
        return message
    return replace(
        message,
        text="\n\n".join(filter(None, [message.text, block(heading, quoted.text)])),
        attachments=[*message.attachments, *quoted.attachments],
    )


def is_empty(message: Message) -> bool:
    return not (message.text.strip() or message.attachments)
