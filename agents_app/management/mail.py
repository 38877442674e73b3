"""`agents mail`. A mail server reads its exit code to choose between bouncing and trying again."""

import logging
import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError

from agents_app.conf import conf
from agents_app.exceptions import InvalidInput, NoSuchRecipient
from agents_app.mail import receiving
from agents_app.management.subcommand import Subcommand

logger = logging.getLogger(__name__)

# From sysexits.h. The `os` module has them only on Unix.
EX_DATAERR, EX_NOINPUT, EX_NOUSER, EX_TEMPFAIL = 65, 66, 67, 75


class Mail(Subcommand):
    help = "Take in a raw email, from a file or a mail server's pipe."
    setup_failure = EX_TEMPFAIL

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("file", nargs="?", default="-", help="An .eml file. Without it, standard input.")
        parser.add_argument(
            "--recipient",
            action="append",
            default=[],
            help="An envelope recipient. Without any, the headers decide.",
        )

    def handle(self, options: dict[str, Any]) -> None:
        raw = _read(options["file"], conf().MAX_EMAIL_BYTES + 1)
        given = options["recipient"] or ""  # `call_command` may pass one string.
        try:
            receipts = receiving.receive(raw, recipient=given if isinstance(given, str) else ", ".join(given))
        except InvalidInput as error:
            code = EX_NOUSER if isinstance(error, NoSuchRecipient) else EX_DATAERR
            raise CommandError(error, returncode=code) from error
        except Exception as error:  # A database outage, or a bug in `route_email`. The server will retry.
            logger.exception("An email could not be stored.")
            raise CommandError(f"The email was not stored: {error}", returncode=EX_TEMPFAIL) from error
        for receipt in receipts:
            outcome = "Accepted" if receipt.accepted else "Already received"
            note = " (automatic mail, which starts no turn)" if receipt.automatic else ""
            self.stdout.write(f"{outcome}: {receipt.conversation}{note}")


def _read(file: str, limit: int) -> bytes:
    if file == "-":
        return sys.stdin.buffer.read(limit)
    try:
        with Path(file).open("rb") as opened:
            return opened.read(limit)
    except OSError as error:
        raise CommandError(f"Cannot read {file}: {error.strerror}.", returncode=EX_NOINPUT) from error
