"""The storage that `STORAGE` names."""

from collections.abc import Iterator
from pathlib import Path

from django.conf import settings
from django.core import checks
from django.core.files.storage import FileSystemStorage, Storage, storages

from agents_app.conf import conf


def storage() -> Iterator[checks.CheckMessage]:
    if (alias := conf().STORAGE) is None:
        return
    try:
        backend = storages[alias]
    except Exception as error:
        yield checks.Error(
            f"AGENTS['STORAGE'] is {alias!r}, which cannot be used: {error}",
            hint=f"It must be an alias in STORAGES, which has {', '.join(map(repr, storages.backends))}.",
            id="agents_app.E040",
        )
        return
    if reason := _why_public(backend):
        yield checks.Warning(
            f"Conversations' files are kept in the storage {alias!r}, which looks public: {reason}.",
            hint="Add a private storage to STORAGES, and name it in AGENTS['STORAGE'].",
            id="agents_app.W040",
        )


def _why_public(backend: Storage) -> str | None:
    if isinstance(backend, FileSystemStorage):
        for kind in ("MEDIA", "STATIC"):
            root, url = getattr(settings, f"{kind}_ROOT"), getattr(settings, f"{kind}_URL")
            # Django gives "/" for a URL that is not set.
            is_served = root and url not in (None, "", "/")
            if is_served and Path(backend.location).resolve().is_relative_to(Path(root).resolve()):
                return f"it is within {kind}_ROOT, which is served at {url}"
    # These are django-storages' options for S3 and Google Cloud.
    if str(getattr(backend, "default_acl", "")).startswith("public"):
        return "its default_acl lets anybody read"
    return "its URLs are not signed" if getattr(backend, "querystring_auth", True) is False else None
