"""`agents run`, for a site that has neither an ASGI server nor Celery."""

import asyncio
import signal
from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError
from django.db import connections

from agents_app import checks
from agents_app.conf import conf
from agents_app.management.subcommand import Subcommand
from agents_app.runtime.process import event_loop
from agents_app.runtime.worker import runner

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Run(Subcommand):
    help = "Run turns, fibers and schedules until stopped. It needs no broker."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        """It has none."""

    def handle(self, options: dict[str, Any]) -> None:
        if conf().RUNNER == "celery":
            raise CommandError(
                'With RUNNER set to "celery", no schedule would fire here. '
                "Start a Celery worker, or leave RUNNER at its default."
            )
        checks.refuse_to_start_on_errors()
        connections.close_all()  # The runner has its own.
        event_loop.tune_garbage_collector()
        for number in STOP_SIGNALS:
            signal.signal(number, signal.default_int_handler)
        try:
            event_loop.run(self._serve())
        except KeyboardInterrupt:
            for number in STOP_SIGNALS:  # A second signal ends the process at once.
                signal.signal(number, signal.SIG_DFL)
            self._say("Stopping.")
            event_loop.run(_stop())

    async def _serve(self) -> None:
        runner.current().serve()
        self._say("Running. Stop with Ctrl-C or SIGTERM.")
        await asyncio.Event().wait()

    def _say(self, line: str) -> None:
        self.stdout.write(line)
        self.stdout.flush()


async def _stop() -> None:
    await runner.current().stop()
