"""Runs the tests of docs/testing.md, as they stand there."""

import re
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pytest
from django.contrib.auth.models import User
from django.core import mail

from agents_app.runtime.definitions import agents
from tests.support.manual import blocks

CODE = "\n".join(blocks("testing.md", "python"))
GIVEN = {"UTC": UTC, "datetime": datetime, "timedelta": timedelta, "User": User, "mail": mail}


@pytest.mark.parametrize("name", re.findall(r"def (test_\w+)", CODE))
def test_the_example_passes(name, db):
    page = {**GIVEN, "EmailMessage": mail.EmailMessage, "__name__": "manual"}
    with patch.dict(agents.classes, clear=True):
        exec(CODE, page)
        page[name](db)
