import threading
from contextlib import contextmanager
from contextvars import ContextVar

import pytest
from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group, User
from django.utils import timezone, translation

from agents_app import Agent, tool
from tests.runtime.tools.conftest import Script
from tests.support.processes import until

in_variable = ContextVar("tenant", default=None)
on_thread = threading.local()

ACTIVE = "ada ada fr Asia/Tokyo"


def active():
    names = [in_variable.get(), getattr(on_thread, "tenant", None)]
    return " ".join(map(str, [*names, translation.get_language(), timezone.get_current_timezone_name()]))


class Tenanted(Agent):
    abstract = True
    depth = []

    @contextmanager
    def context(self):
        name, outer = self.owner.username, getattr(on_thread, "tenant", None)
        token, on_thread.tenant = in_variable.set(name), name
        self.depth.append(1)
        try:
            with translation.override("fr"), timezone.override("Asia/Tokyo"):
                yield
        finally:
            in_variable.reset(token)
            on_thread.tenant = outer
            self.depth.pop()


def plain(self, turn):
    return active()


def generator(self, turn):
    yield active()


async def coroutine(self, turn):
    assert (translation.get_language(), in_variable.get()) == ("fr", "ada")
    return await sync_to_async(active)()


async def async_generator(self, turn):
    yield await coroutine(self, turn)


def adas(agent_class):
    return agent_class.create("c", owner=User.objects.create(username="ada"))


@pytest.mark.parametrize("handler", [plain, generator, coroutine, async_generator])
@pytest.mark.parametrize("database", ["local", "db"], ids=["on the runner", "in a test case"])
def test_each_kind_of_handler_runs_within_the_context(request, database, handler):
    request.getfixturevalue(database)
    before = active()
    agent = adas(type("Hosted", (Tenanted,), {"on_chat_message": handler, "__module__": __name__}))
    assert agent.save_messages("hi").text == ACTIVE
    until(lambda: not Tenanted.depth, "the context to be left")
    assert active() == before


def test_tools_hooks_callbacks_requests_and_lazy_instructions_run_within_it(serving, client):
    script = Script()

    class Everywhere(Tenanted):
        model = script.model
        instructions = translation.gettext_lazy("Yes")

        def note(self, what):
            Group.objects.create(name=f"{what}: {active()}")

        def on_start(self):
            self.note("start")

        async def on_chat_response(self, result):
            await sync_to_async(self.note)("hook")

        def on_request(self, request):
            self.note("request")
            return super().on_request(request)

        @tool(atomic=True)
        def write(self):
            self.note("atomic tool")

        @tool
        async def read(self):
            await sync_to_async(self.note)("async tool")

    agent = adas(Everywhere)
    agent.queue("note", "callback")
    agent.save_messages("write {}; read {}")
    client.get("/agents/everywhere/c/path")
    until(lambda: not agent.fibers.open().exists())
    places = ["start", "hook", "request", "atomic tool", "async tool", "callback"]
    assert set(Group.objects.values_list("name", flat=True)) == {f"{place}: {ACTIVE}" for place in places}
    assert script.requests[0][1].instructions == "Oui"


@pytest.mark.parametrize("handler", [plain, coroutine, async_generator])
def test_a_context_that_cannot_be_entered_fails_the_turn(local, handler):
    result = type("Ownerless", (Tenanted,), {"on_chat_message": handler})("c").save_messages("hi")
    assert (result.status, "NoOwner" in result.error) == ("error", True)
