from django.db import connection
from django.db.models.functions import Now
from django.test.utils import CaptureQueriesContext

from agents_app import Agent
from agents_app.models import Fiber
from agents_app.testing import drain


def test_a_workflows_statements_grow_no_faster_than_its_steps(local):
    class Sleepy(Agent):
        def work(self, steps):
            for n in range(steps):
                assert self.fiber.step(f"step {n}", lambda n=n: n) == n
                self.fiber.sleep(f"sleep {n}", 3600)

    def statements(steps):
        workflow = Sleepy(str(steps)).run_workflow("work", steps)
        with CaptureQueriesContext(connection) as queries:
            for _ in range(steps + 1):
                drain()
                workflow.steps.update(wake_at=Now())
                Fiber.objects.update(claimable_at=Now())
        workflow.refresh_from_db()
        assert workflow.status == "completed"
        return len(queries)

    assert statements(20) <= 10 * statements(2)
