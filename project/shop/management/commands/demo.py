import asyncio
import os
import socket
import sys
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError
from django.db import OperationalError, connections
from honcho.environ import parse_procfile  # type: ignore[import-untyped]
from honcho.manager import Manager  # type: ignore[import-untyped]
from honcho.printer import Printer  # type: ignore[import-untyped]

from agents_app.checks import refuse_to_start_on_errors
from project.local_model import engine
from project.shop.agents import Support
from project.shop.seed import password_of, seed

WELCOME = """
The demo is ready. Ctrl-C stops it.

  Shop     http://127.0.0.1:{port}/          sign in as  {customer}  {customer_password}
  Refunds  http://localhost:{port}/refunds/  sign in as  {staff}     {staff_password}
  Admin    http://localhost:{port}/admin/    (two host names, so that one browser can be both people)

With the shop open, start a turn from another terminal{same}:

  {python} manage.py agents submit support {conversation} "Where is order 1002?" --wait
"""


class Announcer(Printer):  # type: ignore[misc]
    """Holds the welcome back until the address in it works."""

    def __init__(self, welcome: str) -> None:
        super().__init__(sys.stdout)
        self.welcome = welcome

    def write(self, message: Any) -> None:
        super().write(message)
        if message.name == "web" and b"Listening on" in message.data:
            print(self.welcome)
        sys.stdout.flush()


class Command(BaseCommand):
    help = "Migrates, seeds and serves the demo on PORT. With REDIS_URL, also starts a worker and beat."

    def handle(self, *args: Any, **options: Any) -> None:
        port = self._free_port()
        try:
            self._prepare_model()
            call_command("migrate", verbosity=0, interactive=False)
        except ImproperlyConfigured as error:
            raise CommandError(error) from error
        except OperationalError as error:
            raise CommandError(f"The database cannot be used: {error}") from error
        customer, staff = seed()
        welcome = WELCOME.format(
            port=port,
            customer=customer,
            customer_password=password_of(customer.username),
            staff=staff,
            staff_password=password_of(staff.username),
            same=" with the same DATABASE_URL and REDIS_URL" if os.environ.get("DATABASE_URL") else "",
            python=sys.executable.removeprefix(f"{Path.cwd()}{os.sep}"),
            conversation=Support.of(customer).name,
        )
        if settings.TELEGRAM_BOT_TOKEN:
            welcome += self._connect_bot()
        connections.close_all()
        self._supervise(port, welcome)

    def _free_port(self) -> int:
        port = os.environ.get("PORT") or "8000"
        if not (port.isdecimal() and 0 < int(port) < 2**16):
            raise CommandError(f"PORT must be a number from 1 to 65535, not {port!r}.")
        try:
            socket.create_server(("127.0.0.1", int(port))).close()
        except OSError as error:
            raise CommandError(f"Port {port} cannot be used: {error.strerror}. Set PORT.") from error
        return int(port)

    def _prepare_model(self) -> None:
        if settings.LOCAL_MODEL:
            self.stdout.write(f"AGENTS_MODEL is not set, so {settings.LOCAL_MODEL} will run on this machine.")
            engine.download(settings.LOCAL_MODEL)
        else:
            refuse_to_start_on_errors()  # A missing API key, said once and without a traceback.

    def _connect_bot(self) -> str:
        from chat_sdk.shared.errors import AdapterError

        from project.shop.bot import set_webhook

        if settings.PUBLIC_URL.scheme != "https":
            raise CommandError(
                "Telegram calls only https addresses. Set DEMO_PUBLIC_URL to a tunnel to this port."
            )
        try:
            return f"\nThe bot is at https://t.me/{asyncio.run(set_webhook())}\n"
        except AdapterError as error:
            raise CommandError(f"Check TELEGRAM_BOT_TOKEN and DEMO_PUBLIC_URL. Telegram: {error}") from None

    def _supervise(self, port: int, welcome: str) -> None:
        commands = parse_procfile((settings.BASE_DIR / "project" / "Procfile").read_text()).processes
        environment = {
            **os.environ,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PORT": str(port),
            "PYTHONUNBUFFERED": "1",
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        }
        manager = Manager(Announcer(welcome))
        for name in commands if settings.REDIS_URL else ["web"]:
            manager.add_process(name, f"exec {commands[name]}", env=environment, cwd=settings.BASE_DIR)
        sys.stdout.flush()
        manager.loop()
        if manager.returncode not in (0, 130, 143):  # Honcho's codes for SIGINT and SIGTERM.
            raise CommandError("A process stopped by itself. Its last output is above.")
