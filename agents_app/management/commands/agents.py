from argparse import ArgumentParser
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, SystemCheckError

from agents_app.exceptions import AgentsError
from agents_app.management.mail import Mail
from agents_app.management.run import Run
from agents_app.management.start import Start
from agents_app.management.status import Status
from agents_app.management.subcommand import Subcommand
from agents_app.management.submit import Submit

SUBCOMMANDS: dict[str, type[Subcommand]] = {
    "run": Run,
    "submit": Submit,
    "start": Start,
    "mail": Mail,
    "status": Status,
}


class Command(BaseCommand):
    help = "Runs agents, starts turns and conversations, takes in mail, and reports on health."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parsers = parser.add_subparsers(dest="command", required=True)
        for name, subcommand in SUBCOMMANDS.items():
            subcommand.add_arguments(parsers.add_parser(name, help=subcommand.help))

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            return super().execute(*args, **options)
        except SystemCheckError as error:
            error.returncode = SUBCOMMANDS[options["command"]].setup_failure
            raise

    def handle(self, *args: Any, command: str, **options: Any) -> None:
        try:
            SUBCOMMANDS[command](self).handle(options)
        except (AgentsError, ImproperlyConfigured) as error:
            raise CommandError(error) from error
