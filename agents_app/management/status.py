"""`agents status`, for people and for monitors."""

from argparse import ArgumentParser
from datetime import timedelta
from typing import Any

from django.core.management.base import CommandError
from django.db import DatabaseError

from agents_app.management.subcommand import Subcommand
from agents_app.runtime.definitions import arguments
from agents_app.runtime.worker import health


class Status(Subcommand):
    help = "Say whether work is getting done, and fail if it is not."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument(
            "--max-wait",
            type=float,
            default=health.SLOW_AFTER.total_seconds(),
            metavar="SECONDS",
            help="How long ready work may wait before that is a problem (%(default).0f).",
        )

    def handle(self, options: dict[str, Any]) -> None:
        try:
            report = health.report(timedelta(seconds=arguments.seconds(options["max_wait"], "--max-wait")))
        except DatabaseError as error:
            raise CommandError(f"The database cannot be read: {error}") from error
        self.stdout.write(f"Runners: {', '.join(report.runners) or 'none'}")
        if report.beat is not None:
            self.stdout.write(f"Beat: {'alive' if report.beat else 'silent'}")
        self.stdout.write(f"Open: {report.open_turns:,} turns and {report.open_fibers:,} fibers")
        for line in [*report.paused, *report.slow]:
            self.stdout.write(line)
        if report.problems:
            raise CommandError("\n".join(["Unhealthy.", *report.problems]))
        self.stdout.write("Healthy.")
