"""Tools that send and read a Telegram bot's messages."""

import asyncio
import json
import logging
import os
import re
import time
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from typing import Any

from agentskit.core import ConfigError, Tool, ToolError
from agentskit.core.redaction import redact_log_record

from ._extras import preload_modules, require
from ._function import tool
from ._pages import PAGE

_MESSAGE_UNITS = 4096
_MOST_PARTS = 10
# Seconds between messages: 30 a second in all, one a second in a chat, 20 a minute in a group.
_BOT_GAP, _CHAT_GAP, _GROUP_GAP = 1 / 30, 1.0, 3.0
_MEDIA = ["photo", "video", "voice", "audio", "document", "sticker", "location", "contact", "poll"]
_TOKEN = r"\d+:[\w-]+"


def telegram(
    token: str | None = None,
    *,
    chats: Collection[int] | None = None,
    base_url: str = "https://api.telegram.org",
    timeout: float = 30,
) -> list[Tool]:
    """The tools `telegram_send` and `telegram_read`, for the bot with this token.

    The token defaults to TELEGRAM_BOT_TOKEN. Anyone can write to a bot, so list the ids of the
    `chats` that are yours: no other is then read or written to. Without the list, every chat is
    read and each send needs a yes.
    """
    require("web")
    token = (token or os.environ.get("TELEGRAM_BOT_TOKEN", "")).strip()
    if not re.fullmatch(_TOKEN, token, re.ASCII):
        raise ConfigError("Set TELEGRAM_BOT_TOKEN, or pass a token such as 123456:ABC-def.")
    bot = _Bot(token, None if chats is None else set(map(int, chats)), base_url, timeout)
    where = "" if chats is None else f" The chats are: {', '.join(map(str, chats))}."
    return [
        tool(
            bot.telegram_send,
            description=f"Send a plain text message on Telegram.{where}",
            requires_confirmation=chats is None,
            # A list of chats names the targets, and no other chat is accepted.
            sink_arguments=["chat_id"] if chats is None else [],
        ),
        tool(bot.telegram_read, untrusted_output=True),
    ]


class _Bot:
    def __init__(self, token: str, chats: set[int] | None, base_url: str, timeout: float) -> None:
        self._token, self._chats, self._timeout = token, chats, timeout
        self._base_url = base_url.rstrip("/")
        self._offset = 0
        self._free_at: dict[int | None, float] = {}

    async def telegram_send(self, chat_id: int, text: str) -> str:
        if self._chats is not None and chat_id not in self._chats:
            raise ToolError(f"Messages may go only to these chats: {sorted(self._chats)}.")
        parts = list(_split(text[: _MESSAGE_UNITS * (_MOST_PARTS + 1)]))
        if not 1 <= len(parts) <= _MOST_PARTS or len(text) > _MESSAGE_UNITS * _MOST_PARTS:
            raise ToolError(f"The text must fill 1 to {_MOST_PARTS} messages of 4,096 characters.")
        gap = _GROUP_GAP if chat_id < 0 else _CHAT_GAP
        # All of this text's turns are booked at once, so that no other text comes between them.
        await self._wait_for_turn(chat_id, gap * len(parts))
        for sent, part in enumerate(parts):
            await asyncio.sleep(gap if sent else 0)
            await self._wait_for_turn(None, _BOT_GAP)
            # Telegram would fetch a link for its preview, and so hand the URL to whoever it names.
            quiet = {"is_disabled": True}
            try:
                await self._call(
                    "sendMessage", chat_id=chat_id, text=part, link_preview_options=quiet
                )
            except ToolError as error:
                raise ToolError(
                    f"{error}\n{sent} of {len(parts)} messages are known to have been sent. "
                    f"The first that is not begins {part[:40]!r}."
                ) from None
        return "Sent." if len(parts) == 1 else f"Sent as {len(parts)} messages."

    async def telegram_read(self) -> list[dict[str, Any]] | str:
        """Get the Telegram messages that have come since the last time."""
        messages: list[dict[str, Any]] = []
        # Asking from an offset makes Telegram forget all before it. So the offset passes only
        # what is being returned, and the next page is not asked for while any of that is in hand.
        while not messages and (updates := await self._call("getUpdates", offset=self._offset)):
            room = PAGE
            for update in updates:
                if update["update_id"] < self._offset:  # A call beside this one has taken it.
                    continue
                if message := self._message_in(update):
                    room -= len(json.dumps(message, ensure_ascii=False))
                    if room < 0 and messages:
                        break
                    messages.append(message)
                self._offset = update["update_id"] + 1
        if not messages:
            self._offset = 0  # All is confirmed, and after a quiet week ids restart at random.
        return messages or "[No new messages.]"

    def _message_in(self, update: dict[str, Any]) -> dict[str, Any] | None:
        message = update.get("message") or update.get("channel_post")
        if not message or (self._chats is not None and message["chat"]["id"] not in self._chats):
            return None
        sender = message.get("from") or message["chat"]
        labels = [f"[{kind}]" for kind in _MEDIA if kind in message]
        return {
            "chat_id": message["chat"]["id"],
            "from": sender.get("username") or sender.get("first_name") or sender.get("title"),
            "date": datetime.fromtimestamp(message["date"], UTC).isoformat(),
            "text": " ".join([*labels, message.get("text") or message.get("caption", "")]).strip(),
        }

    async def _wait_for_turn(self, chat: int | None, length: float) -> None:
        now = time.monotonic()
        self._free_at = {key: at for key, at in self._free_at.items() if at > now}
        start = self._free_at.get(chat, now)
        self._free_at[chat] = start + length
        await asyncio.sleep(start - now)

    async def _call(self, method: str, **fields: Any) -> Any:
        await preload_modules("._http")
        from ._http import call_api

        # The HTTP client logs each URL, which contains the token.
        logging.getLogger("httpx2").addFilter(redact_log_record)
        url = f"{self._base_url}/bot{self._token}/{method}"
        answer = await call_api(
            "Telegram", "POST", url, secret=self._token, timeout=self._timeout, json=fields
        )
        return answer["result"]


def _split(text: str) -> Iterator[str]:
    """Messages that fit, broken after a line or word where one ends late enough."""
    while text:
        # Counted in UTF-16, which is the stricter reading of the limit.
        units = text[:_MESSAGE_UNITS].encode("utf-16-le", "replace")[: _MESSAGE_UNITS * 2]
        part = units.decode("utf-16-le", "ignore")
        if len(part) < len(text):
            half = len(part) // 2
            part = part[: part.rfind("\n", half) + 1 or part.rfind(" ", half) + 1 or len(part)]
        if part.strip():  # Telegram refuses a blank message.
            yield part
        text = text[len(part) :]
