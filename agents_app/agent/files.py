"""The part of `Agent` that reads files."""

from agents_app.agent.handle import Handle
from agents_app.async_variants import async_variant, blocking
from agents_app.exceptions import InvalidInput
from agents_app.mail import receiving
from agents_app.models import ReceivedEmail
from agents_app.runtime.files import reading
from agents_app.wire.files import url_of
from agents_app.wire.text import Json


class Files(Handle):
    @blocking
    def read_file(self, source: Json | ReceivedEmail) -> bytes:
        """The content of a file part of this conversation, or of one of its `emails`, wherever it is kept."""
        if isinstance(source, ReceivedEmail):
            return receiving.raw_of(self._address, source)
        if not (url := url_of(source)):
            raise InvalidInput("read_file() takes a message's file part, or one of `emails`.")
        return reading.read(self._address, url)

    aread_file = async_variant(read_file)
