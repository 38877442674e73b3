from base64 import b64encode, urlsafe_b64encode

from django.apps import apps
from pydantic_ai import BinaryContent

from agents_app.wire.files import data_url
from tests.live.visitors import message

PHOTO = b"\x89PNG" + bytes(range(256))
REPORT = b"%PDF-" + bytes(range(255, 0, -1))


def with_file(content=PHOTO, media_type="image/png", text="tokens=1"):
    file = {"type": "file", "mediaType": media_type, "filename": "a", "url": data_url(media_type, content)}
    return message("", parts=[{"type": "text", "text": text}, file])


def files_in(prompt):
    contents = [getattr(part, "content", None) for each in prompt.messages for part in each.parts]
    items = [item for each in contents for item in (each if isinstance(each, list) else [each])]
    return [item.data for item in items if isinstance(item, BinaryContent)]


def tables_holding(content):
    forms = [content, b64encode(content)[:60], urlsafe_b64encode(content)[:60]]
    return {
        model.__name__
        for model in apps.get_app_config("agents_app").get_models()
        for row in model._base_manager.values_list()
        for value in row
        for form in forms
        if form in (bytes(value) if isinstance(value, bytes | memoryview) else str(value).encode())
    }
