"""What a caller can ask of the site over HTTP. Callers repeat a request until it is answered."""

from django.db import transaction

from agents_app.models import Conversation
from agents_app.runtime.process import db
from agents_app.wire.messages import text_of
from tests.chaos.script import Script
from tests.chaos.site.models import Effect, Order


def order(agent, way, script):
    """Record work in the site's own transaction, which the way "rollback" then undoes."""
    key = Script.within(script).key
    with transaction.atomic():
        if way in ("submit", "rollback"):
            made = agent.submit_messages(script, idempotency_key=key)
            transaction.set_rollback(way == "rollback")
            return {"work_id": made.request_id, "accepted": made.accepted}
        if way in ("job", "workflow"):
            start = agent.start_fiber if way == "job" else agent.run_workflow
            made = start(way, script, idempotency_key=key)
            return {"work_id": made.fiber_id, "accepted": made.accepted}
        # The others take no key, so a row in the same transaction tells a repeat.
        row, created = Order.objects.get_or_create(key=key)
        if created:
            row.work_id = {
                "queue": lambda: agent.queue("queued", script).fiber_id,
                "schedule": lambda: agent.schedule(0.3, "due", script).schedule_id,
                "interval": lambda: agent.schedule_every(2, "tick", script).schedule_id,
            }[way]()
            row.save()
        return {"work_id": row.work_id, "accepted": created}


def create(agent, tenant):
    type(agent).create(agent.name, tenant=tenant)
    return {}


def cancel(agent, request_id):
    return {"cancelled": agent.cancel_submission(request_id)}


def unschedule(agent, schedule_id):
    return {"cancelled": agent.cancel_schedule(schedule_id)}


def open_work(agent):
    with db.snapshot():
        kinds = agent.submissions.open(), agent.fibers.open(), agent.schedules
        return {"work": [pk for rows in kinds for pk in rows.values_list("pk", flat=True)]}


def report(agent):
    with db.snapshot():
        return {
            "messages": agent.messages,
            "turns": [
                {
                    "input": "".join(map(text_of, turn.messages)),
                    **{name: getattr(turn, name) for name in ("request_id", "status", "error", "reply")},
                }
                for turn in agent.submissions
            ],
            "fibers": list(agent.fibers.values("fiber_id", "callback", "status", "error")),
            "effects": list(Effect.objects.filter(conversation=agent.name).values_list("run", flat=True)),
            "tenant": Conversation.objects.at(agent._address).get().tenant,
            "state": agent.state or [],
        }
