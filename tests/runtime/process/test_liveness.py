"""The file locks that show a process on SQLite to be alive. The crash tests cover a real death."""

import pytest
from django.db import connection

from agents_app.models.lease_tokens import this_holder
from agents_app.runtime.execution import liveness

pytestmark = pytest.mark.skipif(connection.vendor != "sqlite", reason="PostgreSQL has advisory locks.")


@pytest.mark.parametrize("name", ["{}/my site.db", "file:{}/my%20site.db?mode=rwc"])
def test_the_locks_are_beside_the_database_and_other_files_there_do_no_harm(tmp_path, monkeypatch, name):
    monkeypatch.setitem(connection.settings_dict, "NAME", name.format(tmp_path))
    locks, folder = liveness.process_locks(), tmp_path / "my site.db-locks"
    locks.hold()
    assert [path.name for path in folder.iterdir()] == [str(this_holder())]
    for other in ("12", "12 (copy)"):
        (folder / other).touch()
    assert locks.dead() == [12]
    locks.close()
