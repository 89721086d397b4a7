"""The server here follows the Bot API's reference. Telegram itself is never called."""

import asyncio
import json
import logging
from types import SimpleNamespace

import pytest

from agentskit.core import ConfigError, ToolError
from agentskit.tools import telegram

TOKEN = "123:secret-Token"


def refusal(status, description, **parameters):
    body = {"ok": False, "error_code": status, "description": description, "parameters": parameters}
    return status, {}, json.dumps(body)


class BotApi:
    def __init__(self):
        self.sent, self.updates, self.refusals, self.now = [], [], {}, 0

    def send_message(self, request):
        fields = json.loads(request.body)
        if not fields["text"].strip() or len(fields["text"].encode("utf-16-le")) > 2 * 4096:
            return refusal(400, "Bad Request: message is too long")
        if len(self.sent) in self.refusals:
            return self.refusals.pop(len(self.sent))
        self.sent.append({**fields, "at": self.now})
        return json.dumps({"ok": True, "result": {"message_id": len(self.sent)}})

    def get_updates(self, request):
        offset = json.loads(request.body)["offset"]
        self.updates = [update for update in self.updates if update["update_id"] >= offset]
        return json.dumps({"ok": True, "result": self.updates[:100]})

    def receive(self, number, chat, **content):
        message = {"date": 0, "chat": {"id": chat}, "from": {"first_name": "user"}, **content}
        self.updates.append({"update_id": number, "message": message})


@pytest.fixture
def api(site, monkeypatch):
    api = BotApi()
    site.routes[f"/bot{TOKEN}/sendMessage"] = api.send_message
    site.routes[f"/bot{TOKEN}/getUpdates"] = api.get_updates

    async def sleep(seconds):
        api.now += seconds

    clock = SimpleNamespace(sleep=sleep, monotonic=lambda: api.now)
    monkeypatch.setattr("agentskit.tools._telegram.asyncio", clock)
    monkeypatch.setattr("agentskit.tools._telegram.time", clock)
    return api


@pytest.fixture
def bot(site, use):
    tools = telegram(TOKEN, chats=[1, -2], base_url=site.url)
    return lambda name, **arguments: use(tools, f"telegram_{name}", **arguments)


@pytest.mark.parametrize("text", ["*a* <b> word\n" * 700, "x" + "🙂" * 4500])
async def test_a_long_text_arrives_whole_as_plain_text(api, bot, text):
    assert await bot("send", chat_id=1, text=text) == "Sent as 3 messages."
    assert "".join(message["text"] for message in api.sent) == text
    assert not any("parse_mode" in message for message in api.sent)


@pytest.mark.parametrize(("chat", "gap"), [(1, 1), (-2, 3)])
async def test_messages_are_paced(api, bot, chat, gap):
    await bot("send", chat_id=chat, text="x" * 5000)
    await bot("send", chat_id=chat, text="y")
    assert [message["at"] for message in api.sent] == [0, gap, 2 * gap]


async def test_a_flood_wait_is_honoured_and_no_other_failure_is_resent(api, bot):
    api.refusals = {0: refusal(429, "Slow down", retry_after=0.01), 1: refusal(502, "Bad Gateway")}
    with pytest.raises(ToolError, match=r"Bad Gateway.*\n1 of 2 messages"):
        await bot("send", chat_id=1, text="x" * 5000)
    assert len(api.sent) == 1


async def test_only_the_listed_chats_are_written_to_without_a_yes(api, bot):
    with pytest.raises(ToolError, match="only to these chats"):
        await bot("send", chat_id=3, text="Hi")
    assert not api.sent
    assert telegram(TOKEN)[0].requires_confirmation


async def test_each_message_is_read_once_and_strangers_never(api, bot):
    for number in range(150):
        api.receive(number, chat=3, text="spam")
    texts = [f"{number} " + "x" * 4000 for number in range(12)]
    for number, text in enumerate(texts, 150):
        api.receive(number, chat=1, text=text)
    read = []
    while pages := [
        p for p in await asyncio.gather(bot("read"), bot("read")) if isinstance(p, list)
    ]:
        read += [message["text"] for page in pages for message in page]
    assert sorted(read) == sorted(texts)
    api.receive(7, chat=-2, photo=[], caption="Look")
    assert await bot("read") == [
        {"chat_id": -2, "from": "user", "date": "1970-01-01T00:00:00+00:00", "text": "[photo] Look"}
    ]


async def test_the_token_is_in_no_log_error_or_repr(site, bot, caplog):
    caplog.set_level(logging.DEBUG)
    site.routes[f"/bot{TOKEN}/getUpdates"] = lambda request: (404, {}, f"No {request.path}")
    with pytest.raises(ToolError, match="404") as raised:
        await bot("read")
    assert "getUpdates" in caplog.text
    assert "secret" not in f"{caplog.text} {raised.value} {telegram(TOKEN)}"
    with pytest.raises(ConfigError, match="TELEGRAM_BOT_TOKEN"):
        telegram("not a token")
