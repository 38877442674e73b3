"""Names that `Agent` has gained since version 0.1. An older agent may use one for something of its own."""

import inspect
from functools import lru_cache
from types import FunctionType, MethodType
from typing import Any

# Those of version 0.1, so the list never changes.
_FIRST_NAMES = """
aanswer_approval abroadcast abstract acancel_fiber acancel_schedule acancel_submission aclear
acontinue_last_turn acreate adelete ainspect_fiber ainspect_submission allow_client_tools amessages
answer_approval aowner aparent apause_schedule apersist_messages approval_timeout approvals aqueue
areply_address areply_to_email aresume_schedule arun_workflow asave_messages aschedule aschedule_every
asend_email asend_event aset_state astart_fiber astate asub_agent asubject asubmit_messages aupdate_state
authorize await_until_stable broadcast budget cancel_fiber cancel_schedule cancel_submission clear
client_can_create context continue_last_turn create debounce_seconds delete emails fiber fibers from_email
get_instructions get_tools history_window initial_state inspect_fiber inspect_submission instructions
issue_token max_chain_depth max_persisted_messages max_steps message_concurrency messages model model_settings
on_chat_message on_chat_recovery on_chat_response on_email on_fiber_recovered on_request on_start owner parent
pause_schedule persist_messages queue reply_address reply_to_email resume_schedule route_email run_workflow
save_messages schedule schedule_every schedules send_email send_event set_state start_fiber state sub_agent
subject submissions submit_messages tool_call_id update_state usage user validate_state wait_until_stable
""".split()  # noqa: SIM905 - a list would take a hundred lines.


def defer_to_mixins(agent_class: type, base: type) -> None:
    """In `class Support(Agent, Mixin)`, a newer name of `Agent` would hide what the mixin has under it."""
    classes = agent_class.__mro__
    for mixin in (later for later in classes[classes.index(base) :] if later not in base.__mro__):
        for name, value in vars(mixin).items():
            is_newer = not name.startswith("_") and name not in _FIRST_NAMES and name in dir(base)
            if is_newer and inspect.getattr_static(agent_class, name) is inspect.getattr_static(base, name):
                setattr(agent_class, name, value)


def has_hook(agent: Any, name: str, parameter: str = "turn") -> bool:
    """Whether the agent overrides a newer hook. Only a method with that one parameter does."""
    if not agent._overrides(name):
        return False
    method = getattr(type(agent), name)
    return isinstance(method, FunctionType | MethodType) and _takes(method, parameter)


@lru_cache(maxsize=1024)
def _takes(function: Any, parameter: str) -> bool:
    names = list(inspect.signature(function).parameters)
    return len(names) <= 2 and names[-1:] in ([parameter], [f"_{parameter}"])
