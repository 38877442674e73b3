"""`agents start`."""

from argparse import ArgumentParser
from typing import Any

from agents_app import registry
from agents_app.management.subcommand import Subcommand
from agents_app.models import Conversation
from agents_app.models.conversation import Address
from agents_app.runtime.conversations import creating
from agents_app.runtime.definitions import agents


class Start(Subcommand):
    help = "Create a conversation, or run on_start again after a deploy."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("agent", help="The agent's slug or class name.")
        parser.add_argument("name", nargs="?", help="Without it, all of the agent's conversations.")

    def handle(self, options: dict[str, Any]) -> None:
        slug, name = registry.find_slug(options["agent"]), options["name"]
        agent = agents.agent_at(Address(slug, "any" if name is None else name))
        existing = Conversation.objects.filter(agent=slug)
        if name is not None:
            pk, created = creating.ensure(agent)
            if created:
                self.stdout.write(f"Created {agent._address}.")
                return
            existing = existing.filter(pk=pk)
        if not agent._overrides("on_start"):
            self.stdout.write(f"{type(agent).__name__} has no on_start, so there is nothing to run.")
            return
        pks = list(existing.values_list("pk", flat=True))
        for pk in pks:
            creating.record_start(agent, pk)
        self.stdout.write(f"Queued on_start for {len(pks)} conversation{'' if len(pks) == 1 else 's'}.")
