"""The SDK's real adapters. Without a stand-in's address in the environment, none can be made."""

import os
from types import SimpleNamespace
from urllib.parse import urlsplit

import aiohttp
from chat_sdk.adapters.slack import SlackAdapter
from chat_sdk.adapters.slack.types import SlackAdapterConfig
from chat_sdk.adapters.telegram import TelegramAdapter
from chat_sdk.adapters.telegram.types import TelegramAdapterConfig
from chat_sdk.logger import ConsoleLogger

from tests.messengers.standins import slack, telegram


def for_telegram(**options):
    options = {"mode": "webhook", "secret_token": telegram.SECRET, "bot_token": telegram.TOKEN, **options}
    address = os.environ["TEST_SITE_TELEGRAM"]
    return TelegramAdapter(
        TelegramAdapterConfig(api_base_url=address, logger=ConsoleLogger("warn"), **options)
    )


def for_slack(**options):
    address = os.environ["TEST_SITE_SLACK"]

    async def download(url, headers):
        """The adapter takes only Slack's own addresses for files, so only their path is used."""
        async with aiohttp.request("GET", address + urlsplit(url).path, headers=headers) as response:
            content = await response.read()

        async def chunks():
            yield content

        return SimpleNamespace(status=response.status, headers={}, iter_chunks=chunks, close=lambda: None)

    options = {
        "bot_token": slack.TOKEN,
        "signing_secret": slack.SECRET,
        "logger": ConsoleLogger("warn"),
        **options,
    }
    return SlackAdapter(SlackAdapterConfig(api_url=f"{address}/api/", file_transport=download, **options))
