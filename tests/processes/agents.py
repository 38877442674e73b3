"""Agents for tests that kill processes. Groups serve as marks that every process can see."""

import asyncio
import os
import signal
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pydantic_ai
from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group
from django.core.mail import EmailMessage
from pydantic import BaseModel, Field
from pydantic_ai import RunContext, ToolOutput
from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from agents_app import Agent, tool
from agents_app.live import backpressure
from agents_app.wire.messages import text_of


def mark(name):
    """True the first time."""
    return Group.objects.get_or_create(name=name)[1]


def is_marked(name):
    return Group.objects.filter(name=name).exists()


def effect(name):
    Group.objects.create(name=f"{name} #{uuid4().hex}")
    return name


def effects():
    return [
        name.split(" #")[0]
        for name in Group.objects.filter(name__contains=" #").order_by("pk").values_list("name", flat=True)
    ]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


class Parrot(Agent):
    async def on_chat_message(self, turn):
        text = text_of(turn.messages[-1])
        if text == "fail":
            raise ValueError("as asked")
        yield "re: "
        await asyncio.sleep(0.01)
        yield text


class Reciter(Agent):
    """Counts to 9. Before the number that it is given, it waits until "go on" is marked."""

    def on_chat_message(self, turn):
        said = len(text_of(turn.messages[-1])) if turn.continuation else 0
        pause_at = int(text_of(turn.messages[-1 - turn.continuation]))
        for number in range(said, 10):
            while number == pause_at and not is_marked("go on"):
                mark(f"paused in {os.getpid()}")
                time.sleep(0.05)
            yield str(number)


class Forgetful(Agent):
    """Its model hangs in mid-reply. Asked to go on, it starts over."""

    async def start_over(messages, info):
        yield "Your order "
        if len(messages) == 1:
            await asyncio.Event().wait()
        yield "ships today."

    model = FunctionModel(stream_function=start_over)


class Poisonous(Agent):
    def on_chat_message(self, turn):
        return die() if text_of(turn.messages[-1]) == "die" else "alive"


class DiesInHook(Parrot):
    def on_chat_response(self, result):
        if result.text == "re: first":
            self.save_messages(lambda messages: [*messages, "follow-up"])
            if mark("died"):
                die()
        mark(f"hook for {result.text}")


class Greeter(Parrot):
    def on_start(self):
        self.update_state(lambda starts: (starts or 0) + 1)


async def call_three_tools(messages, info):
    results = [
        part.content for message in messages for part in message.parts if isinstance(part, ToolReturnPart)
    ]
    middle = messages[0].parts[0].content
    yield " | ".join(results) or {
        i: DeltaToolCall(name, "{}") for i, name in enumerate(["before", middle, "after"])
    }


class DiesInTool(Agent):
    """Calls three tools. The message names the middle one, in which the process dies once."""

    model = FunctionModel(stream_function=call_three_tools)

    def fatal(self):
        effect("middle")
        flag = Path(os.environ["TEST_SITE_FLAG"])  # A file, since an atomic tool's marks die with it.
        if not flag.exists():
            flag.touch()
            die()
        return "middle"

    @tool
    def before(self):
        return effect("before")

    @tool
    def after(self):
        return effect("after")

    @tool
    def plain(self):
        return self.fatal()

    @tool(idempotent=True)
    def idempotent(self):
        return self.fatal()

    @tool(atomic=True)
    def atomic(self):
        return self.fatal()


class Reporting(DiesInTool):
    def on_chat_response(self, result):
        self.send_email(EmailMessage("Done", result.text, to=["ada@example.org"]))


class Busy(Parrot):
    def ask(self, text):
        effect(self.save_messages(text).text)

    def note(self, payload):
        effect(self.name)

    def steps(self, payload):
        """Dies once inside each step, after its effect, and once between each two."""
        for name in ("a", "b", "c"):
            self.fiber.step(name, lambda name=name: self.fatal_step(name))
            if mark(f"died after {name}"):
                die()

    def fatal_step(self, name):
        effect(self.save_messages(name).text)
        if mark(f"died in {name}"):
            die()

    def count(self, decision):
        effect(f"{decision} from {self.fiber.snapshot}")
        if self.fiber.snapshot is None:
            self.fiber.stash(7)
            threading.Event().wait()

    def on_fiber_recovered(self, fiber):
        if fiber.payload == "resume":
            fiber.resume()
        elif fiber.payload == "resolve":
            fiber.resolve("completed")


class Digester(Agent):
    """Asks the site's model, as the manual's digest does."""

    def by_save_messages(self, payload):
        result = self.save_messages("Sum up my orders.", signal=self.fiber.signal)
        if result.status != "completed":
            raise RuntimeError(result.error)
        effect(self.name)

    def by_ask(self, payload):
        self.ask("Sum up my orders.")
        effect(self.name)


class Newsletter(Parrot):
    """Its process dies once, just after it has queued the mail, if "armed" is marked."""

    def authorize(self, user, action):
        return True

    def digest(self, payload):
        text = self.save_messages(f"Digest for {self.fiber.due_at:%Y}").text
        self.send_email(EmailMessage("Your digest", text, to=["ada@example.org"]))
        if is_marked("armed") and mark("died"):
            die()


class Hangs(DiesInTool):
    @tool
    def hang(self):
        mark("in tool")
        threading.Event().wait()

    def linger(self, payload):
        mark("in callback")
        threading.Event().wait()

    def ask_twice(self, payload):
        effect(Reciter("c").save_messages("4").text + Reciter("c").save_messages("10").text)


class Flood(Agent):
    def authorize(self, user, action):
        return True

    def on_chat_message(self, turn):
        # This runs in the server, where no test can reach to shorten the wait.
        backpressure.SLOW_CLIENT_SECONDS = 1 if len(turn.messages) == 1 else 30
        return ["x" * 1_000_000] * 24


# A bank's support agent, after the design of the first example in Pydantic AI's manual.


@dataclass
class Caller:
    account: str


class Assessment(BaseModel):
    advice: str
    block_card: bool
    risk: int = Field(ge=0, le=10)


async def assess(messages, info):
    results = [part.content for m in messages for part in m.parts if isinstance(part, ToolReturnPart)]
    await sync_to_async(effect)(f"request {len(results)}")
    if len(results) < 2:
        return ModelResponse([ToolCallPart(["balance", "recent_payments"][len(results)], {})])
    advice = " | ".join([info.instructions, *map(str, results)])
    return ModelResponse([ToolCallPart("final_result", {"advice": advice, "block_card": True, "risk": 8})])


bank_support = pydantic_ai.Agent(FunctionModel(assess), deps_type=Caller, output_type=ToolOutput(Assessment))


@bank_support.instructions
async def name_the_account(ctx: RunContext[Caller]) -> str:
    return f"The account is {ctx.deps.account}."


@bank_support.tool
def balance(ctx: RunContext[Caller]) -> float:
    effect(f"balance of {ctx.deps.account}")
    return 123.45


@bank_support.tool_plain
def recent_payments() -> str:
    effect("payments")
    die()


class Bank(Agent):
    pydantic_agent = bank_support

    def get_deps(self, turn):
        return Caller(self.name)
