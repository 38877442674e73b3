import logging
from collections.abc import Callable

from django.http import HttpResponse
from django.utils.http import content_disposition_header

from agents_app.exceptions import StorageUnavailable
from agents_app.inbound.guard import json_response
from agents_app.runtime.process.outages import RETRY_AFTER_SECONDS

logger = logging.getLogger(__name__)

PICTURES = ("image/gif", "image/jpeg", "image/png", "image/webp")  # Not SVG, which can hold scripts.


def download(data: bytes, name: str, media_type: str = "") -> HttpResponse:
    """Serve an untrusted file. Only images open in the browser, so no script can run as this site."""
    is_picture = media_type in PICTURES
    headers = {
        "Content-Type": media_type if is_picture else "application/octet-stream",
        "Content-Disposition": content_disposition_header(
            not is_picture, "".join(filter(str.isprintable, name))
        ),
        "X-Content-Type-Options": "nosniff",
        "Content-Security-Policy": "sandbox",
    }
    return HttpResponse(data, headers=headers)


def download_stored(read: Callable[[], bytes], name: str, media_type: str = "") -> HttpResponse:
    """As `download`, for a file that may be in the storage. Its own URL is never given out."""
    try:
        return download(read(), name, media_type)
    except FileNotFoundError:
        return json_response({"error": "There is no such file."}, 404)
    except StorageUnavailable as error:
        logger.warning("A download failed. %s", error)
        response = json_response({"error": "The storage is unavailable. Try again later."}, 503)
        response["Retry-After"] = RETRY_AFTER_SECONDS
        return response
