"""A storage with as little as a remote one has: no paths, no listing and no URLs."""

import asyncio
import os
import signal
import threading
from pathlib import Path

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import Storage, storages

from agents_app.runtime.process import db


class Bucket(Storage):
    def __init__(self, folder):
        self.folder = Path(folder)
        self.is_down = False
        self.before_saving = lambda: None
        self.misuses = []

    @property
    def contents(self):
        return sorted(file.read_bytes() for file in self.folder.glob("agents-*"))

    def _object(self, name):
        thread = threading.current_thread().name
        on_loop = asyncio._get_running_loop()
        if (
            on_loop
            or thread.startswith(("agents-read", "agents-write", "agents-auth"))
            or db.in_transaction()
        ):
            self.misuses.append(thread)
            raise AssertionError(f"The storage holds up {thread}.")
        if self.is_down:
            raise ConnectionError("The bucket is down.")
        return self.folder / name.replace("/", "-")

    def _open(self, name, mode):
        return ContentFile(self._object(name).read_bytes())

    def _save(self, name, content):
        self.before_saving()
        if (fuse := self.folder / "crash").exists():
            fuse.unlink()
            self._object(name).write_bytes(b"half")
            os.kill(os.getpid(), signal.SIGKILL)
        self._object(name).write_bytes(content.read())
        return name

    def exists(self, name):
        return self._object(name).exists()

    def delete(self, name):
        self._object(name).unlink()


@pytest.fixture
def bucket(settings, tmp_path, monkeypatch):
    """`STORAGE`, for this process. Servers that are started later have the alias."""
    (folder := tmp_path / "bucket").mkdir()
    monkeypatch.setenv("TEST_SITE_BUCKET", str(folder))
    own = {"BACKEND": "tests.support.bucket.Bucket", "OPTIONS": {"folder": folder}}
    settings.STORAGES = {**settings.STORAGES, "bucket": own}
    settings.AGENTS = {**settings.AGENTS, "STORAGE": "bucket"}
    yield (storage := storages["bucket"])
    assert not storage.misuses
