"""Django signals. A runner sends each at least once, after the commit, with the agent's class as sender."""

from django.dispatch import Signal

turn_started = Signal()  # agent, submission
turn_recovered = Signal()  # agent, submission
turn_finished = Signal()  # agent, submission
fiber_failed = Signal()  # agent, fiber
approval_requested = Signal()  # agent, approval
approval_answered = Signal()  # agent, approval
handover_requested = Signal()  # agent, reason
