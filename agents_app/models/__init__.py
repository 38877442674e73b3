from agents_app.models.broadcast import Broadcast
from agents_app.models.chunk import ChunkBatch
from agents_app.models.conversation import Conversation
from agents_app.models.email import ReceivedEmail
from agents_app.models.feedback import Feedback
from agents_app.models.fiber import Fiber
from agents_app.models.fiber_step import FiberStep
from agents_app.models.leases import Status
from agents_app.models.message import Message
from agents_app.models.process import Process
from agents_app.models.proxies import Approval, Handover, OutgoingEmail, Overview
from agents_app.models.rate_count import RateCount
from agents_app.models.rate_limit import RateLimit
from agents_app.models.schedule import Schedule
from agents_app.models.stored_file import StoredFile
from agents_app.models.submission import Source, Submission
from agents_app.models.tool_call import ToolCall
from agents_app.models.turn_step import TurnStep
from agents_app.models.usage import Usage
from agents_app.models.usage_subtotal import UsageSubtotal
from agents_app.models.visitor_event import VisitorEvent

__all__ = [
    "Approval",
    "Broadcast",
    "ChunkBatch",
    "Conversation",
    "Feedback",
    "Fiber",
    "FiberStep",
    "Handover",
    "Message",
    "OutgoingEmail",
    "Overview",
    "Process",
    "RateCount",
    "RateLimit",
    "ReceivedEmail",
    "Schedule",
    "Source",
    "Status",
    "StoredFile",
    "Submission",
    "ToolCall",
    "TurnStep",
    "Usage",
    "UsageSubtotal",
    "VisitorEvent",
]
