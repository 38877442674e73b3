"""Everything that this package raises on purpose."""


class AgentsError(Exception):
    """The root of this package's errors."""


class InvalidInput(AgentsError, ValueError):
    """A message, frame or argument was refused, and nothing was stored. The text is safe to show."""


class Conflict(InvalidInput):
    """The call contradicts what is already recorded."""


class EmailTooLarge(InvalidInput):
    """The mail is over `MAX_EMAIL_BYTES`."""


class NoSuchRecipient(InvalidInput):
    """No conversation takes mail for that address."""


class LimitReached(AgentsError):
    """Too much is waiting, or has come too fast. Nothing was stored, and the text is safe to show."""


class OverBudget(AgentsError):
    """The model may not be asked again in this period."""


class StorageUnavailable(AgentsError):
    """A file could not be read from its storage, which may work again later."""


class UnknownAgent(AgentsError, LookupError):
    """No agent has that slug."""


class NoOwner(AgentsError):
    """The conversation has no owner."""


class WouldDeadlock(AgentsError, RuntimeError):
    """The wait could never end."""


class ChainTooDeep(AgentsError):
    """Turns have been starting one another for longer than `max_chain_depth` allows."""


class TooManySteps(AgentsError):
    """A turn asked the model more often than `max_steps` allows."""


class IncompleteReply(AgentsError):
    """The model gave no answer, or was stopped short of one."""

    def __init__(self, message: str, finish_reason: str = "other") -> None:
        super().__init__(message)
        self.finish_reason = finish_reason


class InvalidOutput(AgentsError):
    """The model's answer does not fit the `output_type`."""


class ToolError(AgentsError):
    """Raise it in a tool to fail with a text that the model and clients may both read."""


class StepFailed(AgentsError):
    """A workflow's step has used up its attempts."""


class GiveUp(AgentsError):
    """Raise it in a callback to fail at once, with no further attempts."""


class LeaseLost(BaseException):
    """This work was cancelled or taken over, and may write nothing more.

    Like `asyncio.CancelledError` it is no `Exception`, so that a broad `except` cannot swallow it.
    """
