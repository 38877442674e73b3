"""Agents for tests that start real servers. Their model is scripted by the words of the last message."""

import json
import time
from datetime import timedelta

from django.contrib.auth.models import Group, User
from django.core.files.base import ContentFile
from django.db import transaction
from django.http import JsonResponse
from django.utils import timezone, translation

from agents_app import Agent, Budget, rpc, tool
from agents_app.exceptions import ToolError
from agents_app.wire.messages import text_of


class Owned(Agent):
    """The default access rules, and the tools and methods that the checks in tests/node expect."""

    initial_state = {"count": 0}

    def on_chat_message(self, turn):
        if text_of(turn.messages[-1]) == "fail=handler":
            raise RuntimeError("a secret cause")
        if text_of(turn.messages[-1]) == "say=language":
            return f"{turn.language} {translation.get_language()}"
        return super().on_chat_message(turn)

    @tool(needs_approval=True)
    def deploy(self, target: str):
        """Runs on the server once a person approves it."""
        return {"deployed": target}

    @tool(needs_approval="auth.add_group", atomic=True)
    def promote(self, target: str):
        """Runs once someone with a permission approves it."""
        return Group.objects.create(name=f"{self.name} {target}").name

    @tool(client=True)
    def locate(self, target: str):
        """Answered by the browser."""

    @tool
    def inspect(self, target: str):
        """Runs at once."""
        return {"healthy": target}

    def validate_state(self, state):
        if state["count"] < 0:
            raise ValueError("count cannot be negative")

    @rpc
    def add(self, a, b):
        return a + b

    @rpc(name="countTo")
    def count_to(self, limit):
        yield from range(1, limit + 1)
        return "finished"

    @rpc
    def explode(self):
        raise RuntimeError("a secret cause")

    @rpc
    async def whoami(self):
        return self.user and self.user.get_username()


class Staffed(Owned):
    """Staff may do all that the owner may."""

    def authorize(self, user, action):
        return user.is_staff or super().authorize(user, action)

    @property
    def budget(self):
        return Budget(tokens=1) if self.state.get("spent") else None

    @tool(needs_approval="auth.add_group", allow_self_approval=False)
    def refund(self, target: str):
        """Fails once someone else has approved it."""
        raise ToolError("The <b>card</b> has expired.")

    @transaction.atomic
    def approve_for_later(self, user):
        """For tests: the turn that follows the approval is left waiting, as when all workers are busy."""
        self.answer_approval(self.approvals.get().call_id, True, user=user)
        self.submissions.open().update(claimable_at=timezone.now() + timedelta(hours=1))


class SelfService(Owned):
    client_can_create = True

    def get_client_tenant(self, request):
        return request.get_host().partition(":")[0]


class Rated(SelfService):
    client_can_delete = True
    allow_feedback = True
    allow_visitors = True


class Lobby(Owned):
    """For visitors, and for the site's own tokens, each of which is the name of a group with one member."""

    allow_visitors = True

    @classmethod
    def authenticate(cls, request):
        token = request.headers["Authorization"].removeprefix("Bearer ")
        return User.objects.filter(groups__name=token).first()


class ProbeChat(Owned):
    """Open to anyone."""

    def authorize(self, user, action):
        return True

    def on_request(self, request):
        if request.path.endswith("/desk"):
            return self.act_as_desk(**json.loads(request.body))
        messages = json.loads(request.body)["messages"]
        if request.path.endswith("/save-messages"):
            return JsonResponse({"status": self.save_messages(lambda stored: [*stored, *messages]).status})
        self.persist_messages(messages)
        return JsonResponse({})

    def act_as_desk(self, do, text=None):
        sam, _ = User.objects.get_or_create(username="sam", first_name="Sam")
        return JsonResponse({"done": self.reply_as(sam, text) if text else getattr(self, do)()})

    @rpc
    def announce(self, news):
        self.broadcast(news)


class ProbeReporter(ProbeChat):
    @tool
    def report(self, target: str):
        """Runs until the count is changed."""
        from pydantic_ai import ToolReturn
        from pydantic_ai.ui.vercel_ai.response_types import SourceUrlChunk

        self.progress(f"Reading <b>{target}</b>")
        while not self.state["count"]:
            time.sleep(0.02)
        source = SourceUrlChunk(source_id="1", url="https://example.com/prices", title="Price list")
        return ToolReturn(ContentFile(bytes(2**21), name="report.bin"), metadata=source)


class ProbeChatLatest(ProbeChat):
    message_concurrency = "latest"


class ProbeChatMerge(ProbeChat):
    message_concurrency = "merge"


class ProbeChatDrop(ProbeChat):
    message_concurrency = "drop"


class ProbeChatDebounce(ProbeChat):
    message_concurrency = "debounce"
    debounce_seconds = 0.3


class Permitted(Owned):
    """Staff may look on and approve. The owner may do all but edit, while they have a permission."""

    async def authorize(self, user, action):
        if user.is_staff:
            return action in ("read", "approve")
        return action != "edit" and await user.ahas_perm("auth.view_group") and user == await self.aowner()


class Hooked(Owned):
    """Takes webhooks, and answers with where the turn came from."""

    def on_chat_message(self, turn):
        return f"from {turn.source}"

    def on_request(self, request):
        if request.headers.get("X-Secret") != "open sesame":
            return JsonResponse({}, status=401)
        return JsonResponse({"text": self.save_messages(request.body.decode()).text, "path": request.path})


class AsyncHooked(Hooked):
    async def on_request(self, request):
        result = await self.asave_messages(request.body.decode())
        return JsonResponse({"text": result.text, "path": request.path})


class SlowDebounce(ProbeChat):
    """Its quiet window outlasts any test, which so decides for itself when the window ends."""

    message_concurrency = "debounce"
    debounce_seconds = 3600


class Remote(SelfService):
    @rpc
    async def spell(self, word):
        for letter in word:
            yield letter

    @rpc
    def falter(self):
        yield 1
        raise RuntimeError("a secret cause")

    @rpc
    def bump(self):
        return self.update_state(lambda state: {"count": state["count"] + 1})


class Timed(Agent):
    """The counterpart of the agent in benchmarks/node/worker.js."""

    history_window = None

    @tool(needs_approval=True)
    def deploy(self, target: str):
        """Runs on the server once a person approves it"""
        return {"deployed": target}

    @tool(client=True)
    def locate(self, target: str):
        """Answered by the browser"""

    def authorize(self, user, action):
        return True

    def on_request(self, request):
        self.persist_messages(json.loads(request.body)["messages"])
        return JsonResponse({})
