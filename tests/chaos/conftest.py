from contextlib import nullcontext

import pytest
from django.conf import settings

from tests.chaos.cluster import Cluster
from tests.support.services import postgres_server


@pytest.fixture
def cluster(request, tmp_path):
    """Not yet booted. The logs and the journal stay in the test's folder."""
    redis = request.getfixturevalue("redis") if settings.ON_POSTGRES else None
    with postgres_server() if redis else nullcontext() as postgres:
        cluster = Cluster(tmp_path, postgres, redis)
        yield cluster
        for process in (*cluster.processes, cluster.journal_copier):
            process.kill()
