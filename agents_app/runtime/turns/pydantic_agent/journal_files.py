"""Keeps the files of a recorded step, which Pydantic AI encodes as base64, in `STORAGE`."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from typing import Any

from agents_app.models import Submission
from agents_app.runtime.files import keeping
from agents_app.runtime.files.reading import Loader
from agents_app.wire.files import data_url


def taken_out(value: Any, turn: Submission) -> Any:
    match value:
        case {"kind": "binary", "data": str(data), "media_type": str(media_type)}:
            with suppress(ValueError):  # A tool's own JSON may look like a file.
                if urlsafe_b64encode(content := urlsafe_b64decode(data)).decode() == data:
                    # As the reply has it, so that the two share one file.
                    url = keeping.in_url(turn.conversation_id, data_url(media_type, content), turn=turn.pk)
                    return {**value, "data": {"agents_file": url}}
        case dict():
            return {key: taken_out(item, turn) for key, item in value.items()}
        case list():
            return [taken_out(item, turn) for item in value]
    return value


async def put_back(value: Any, files: Loader) -> Any:
    match value:
        case {"kind": "binary", "data": {"agents_file": str(reference)}}:
            return {**value, "data": urlsafe_b64encode(await files.read(reference)).decode()}
        case dict():
            return {key: await put_back(item, files) for key, item in value.items()}
        case list():
            return [await put_back(item, files) for item in value]
    return value
