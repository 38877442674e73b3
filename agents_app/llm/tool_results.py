"""Splits what a tool returns into its JSON result, and the files and sources that join the reply."""

import mimetypes
from pathlib import PurePath
from types import GeneratorType
from typing import Any

from django.core.files import File
from django.db.models import QuerySet
from django.db.models.fields.files import FieldFile
from pydantic_ai.messages import BinaryContent, FileUrl, TextContent, ToolReturn
from pydantic_ai.ui.vercel_ai.response_types import SourceDocumentChunk, SourceUrlChunk

from agents_app.conf import conf
from agents_app.exceptions import InvalidInput
from agents_app.wire.files import data_url
from agents_app.wire.text import Json, as_json, json_copy, plain

UNKNOWN_TYPE = "application/octet-stream"


def split(returned: object) -> tuple[Any, list[Json]]:
    """It may run queries and read files. Raises if the two together are over `MAX_MESSAGE_BYTES`."""
    found = _Parts()
    output = as_json(found.take_from(returned))
    limit = conf().MAX_MESSAGE_BYTES
    if found.parts:
        json_copy([output, found.parts], "The tool's result", max_bytes=limit)
    return json_copy(output, "The tool's result", max_bytes=limit), found.parts


class _Parts:
    def __init__(self) -> None:
        self.parts: list[Json] = []
        self._room = conf().MAX_MESSAGE_BYTES

    def take_from(self, value: object) -> object:
        """The value, with a note in place of each file."""
        match value:
            case dict():
                return {key: self.take_from(item) for key, item in value.items()}
            case list() | tuple() | QuerySet() | GeneratorType():
                return [self.take_from(item) for item in value]
            case ToolReturn():
                return self._unwrap(value)
            case BinaryContent():
                return self._add(value.data, _name_of(value), value.media_type)
            case File() if value.name or not isinstance(value, FieldFile):
                return self._add_file(value)
            case FileUrl():
                return value.url
            case TextContent():
                return value.content
        return value

    def _unwrap(self, returned: ToolReturn) -> object:
        """Its metadata is private, except for sources, which Pydantic AI also takes from there."""
        output = self.take_from(returned.return_value)
        content = [returned.content] if isinstance(returned.content, str) else returned.content or []
        notes = [self.take_from(item) for item in content]
        for item in returned.metadata if isinstance(returned.metadata, list | tuple) else [returned.metadata]:
            if isinstance(item, SourceUrlChunk | SourceDocumentChunk):
                self.parts.append(as_json(item.model_dump(by_alias=True, exclude_none=True)))
        return [output, *notes] if notes else output

    def _add_file(self, file: "File[Any]") -> str:
        with file.open("rb"):
            data = file.read(self._room + 1)
        name = PurePath(file.name or "file").name
        media_type, compression = mimetypes.guess_type(name)
        known = None if compression else media_type
        return self._add(data.encode() if isinstance(data, str) else data, name, known or UNKNOWN_TYPE)

    def _add(self, data: bytes, name: str, media_type: str) -> str:
        self._room -= len(data)
        if self._room < 0:
            raise InvalidInput("The tool's files are over MAX_MESSAGE_BYTES.")
        url = data_url(media_type, data)
        self.parts.append({"type": "file", "mediaType": media_type, "filename": plain(name), "url": url})
        return f"[The file {name} is attached.]"


def _name_of(content: BinaryContent) -> str:
    name = PurePath(content.identifier)
    return name.name + ("" if name.suffix else mimetypes.guess_extension(content.media_type) or "")
