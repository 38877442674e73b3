"""Messages that a member of staff wrote. Only the server sets their mark: it is removed from a client's.

One with the role `assistant` is a reply to the customer. One with the role `user` is addressed to the agent.
"""

from agents_app.wire.text import Json

KEY = "staffMember"


def author_of(message: Json) -> Json | None:
    """The `id` and the `name` of the member of staff who wrote it, if one did. The name may be empty."""
    metadata = message.get("metadata")
    author = metadata.get(KEY) if isinstance(metadata, dict) else None
    return author if isinstance(author, dict) and {"id", "name"} <= author.keys() else None


def marked(message: Json, author: Json) -> Json:
    metadata = message.get("metadata")
    return {**message, "metadata": {**(metadata if isinstance(metadata, dict) else {}), KEY: author}}


def unmarked(message: Json) -> Json:
    if not (isinstance(metadata := message.get("metadata"), dict) and KEY in metadata):
        return message
    return {**message, "metadata": {key: value for key, value in metadata.items() if key != KEY}}
