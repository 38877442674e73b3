"""What the three APIs have in common."""

import base64
import re
from itertools import count

from tests.llm.standins.script import Cut, Failure, deltas

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
MAGIC = {"image/png": b"\x89PNG", "image/jpeg": b"\xff\xd8\xff", "application/pdf": b"%PDF-"}


class Refused(Exception):
    pass


def require(condition, complaint):
    if not condition:
        raise Refused(complaint)


def check_text(text):
    require(isinstance(text, str) and text.strip(), "text must not be blank")


def check_file(media_type, data):
    require(media_type in MAGIC, "unsupported media type")
    require(base64.b64decode(data).startswith(MAGIC[media_type]), "the file does not match its media type")


def check_data_url(url):
    found = re.fullmatch("data:(.+);base64,(.*)", url)
    require(found, "the file could not be downloaded")
    check_file(*found.groups())


def pieces(text, part, event):
    return [piece if isinstance(piece, Cut) else event(piece) for piece in deltas(text, part)]


class Api:
    """Subclasses have `check(body)`, which raises `Refused`, and `events(parts)`. Errors are OpenAI's."""

    too_long = Failure(400, "This model's maximum context length is 8192 tokens.", "context_length_exceeded")
    no_credit = Failure(429, "You exceeded your current quota.", "insufficient_quota")
    broken = Failure(500, "The server had an error.", "server_error")
    ping = b": keep-alive\n\n"

    def __init__(self):
        self._numbers = count(1)

    def new_id(self, prefix):
        return f"{prefix}_{next(self._numbers):024}"

    def error(self, failure):
        kind = failure.type or ("server_error" if failure.status >= 500 else "invalid_request_error")
        return {"error": {"message": failure.message, "type": kind, "param": None, "code": failure.code}}

    def stream_error(self, failure=None):
        return self.error(failure or self.broken)
