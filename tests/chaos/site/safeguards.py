"""Ways to break the product from outside, to show that the checker notices."""

from agents_app.models.leases import Lease
from agents_app.runtime.tools import tool_calls
from agents_app.runtime.turns import submitting
from agents_app.runtime.worker import runner


def _replace(owner, name, replacement):
    assert hasattr(owner, name), f"{owner} has no {name} to take out."
    setattr(owner, name, replacement)


def _fencing():
    _replace(Lease, "verify", lambda lease: None)
    # An atomic tool is also rolled back if its call already has an outcome.
    set_status = tool_calls._set_status
    _replace(tool_calls, "_set_status", lambda *args, **fields: set_status(*args, **fields) or True)


def _sweeper():
    async def nothing(self):
        pass

    _replace(runner.Runner, "_sweep", nothing)


def _deduplication():
    record = submitting._record

    def without_key(conversation_pk, names, fields, *args, **kwargs):
        return record(conversation_pk, {}, {**fields, "idempotency_key": None}, *args, **kwargs)

    _replace(submitting, "_record", without_key)


REMOVE = {"fencing": _fencing, "sweeper": _sweeper, "deduplication": _deduplication}
