"""Keeps the attachments of outgoing mail in `STORAGE`."""

from base64 import b64decode, b64encode

from agents_app.mail.serialization import map_attachments
from agents_app.models.conversation import Address
from agents_app.runtime.files import keeping, reading
from agents_app.wire.text import Json


def taken_out(stored: Json, conversation_pk: int) -> Json:
    def take(packed: Json) -> Json:
        rest, field = dict(packed), "text" if "text" in packed else "base64"
        content = rest.pop(field).encode() if field == "text" else b64decode(rest.pop(field))
        return {**rest, "file": keeping.add(conversation_pk, content), "field": field}

    return map_attachments(stored, take)


def put_back(stored: Json, address: Address) -> Json:
    def put(packed: Json) -> Json:
        if "file" not in packed:
            return packed
        content, field = reading.read(address, packed["file"]), packed["field"]
        return {**packed, field: (content if field == "text" else b64encode(content)).decode()}

    return map_attachments(stored, put)
