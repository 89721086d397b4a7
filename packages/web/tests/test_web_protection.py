"""Requests are handed to the middleware in process, so no name or address here is contacted."""

import httpx
import pytest
from starlette.requests import Request
from starlette.responses import Response

from agentskit.core import ConfigError
from agentskit.web import Protection

ELSEWHERE = "192.0.2.1"


async def echo(scope, receive, send):
    await Response(await Request(scope, receive).body())(scope, receive, send)


def client_of(address="127.0.0.1", **options):
    transport = httpx.ASGITransport(Protection(echo, **options), client=(address, 1))
    return httpx.AsyncClient(transport=transport, base_url="http://localhost:8000")


@pytest.mark.parametrize(
    ("headers", "options", "status"),
    [
        ({}, {}, 200),
        ({"host": "[::1]:8000"}, {}, 200),
        ({"host": "LOCALHOST"}, {}, 200),
        ({"host": "localhost.example"}, {}, 403),
        ({"host": "chat.example"}, {"has_auth": True}, 403),
        ({"host": "chat.example:444"}, {"hosts": ["Chat.example"]}, 200),
        ({"origin": "http://localhost:8000"}, {}, 200),
        ({"origin": "http://localhost:3000"}, {}, 403),
        ({"origin": "null"}, {}, 403),
        ({"origin": "http://localhost:3000"}, {"origins": ["http://localhost:3000/"]}, 200),
        ({}, {"address": "::ffff:127.0.0.1"}, 200),
        ({}, {"address": ELSEWHERE}, 403),
        ({}, {"address": ELSEWHERE, "has_auth": True}, 200),
        ({}, {"token": "t"}, 401),
        ({"authorization": b"Bearer \xe9"}, {"token": "t"}, 401),
        ({"authorization": "bearer t", "host": "box"}, {"address": ELSEWHERE, "token": "t"}, 200),
        ({"authorization": "Bearer t", "host": "box"}, {"token": "t", "hosts": ["other"]}, 403),
        ({"authorization": "Bearer t", "origin": "http://other.example"}, {"token": "t"}, 403),
    ],
)
async def test_who_is_admitted(headers, options, status):
    response = await client_of(**options).post("/", headers=headers, content="Hi")
    assert (response.status_code, response.text == "Hi") == (status, status == 200)


async def test_a_token_in_the_address_becomes_a_cookie_and_leaves_the_address():
    client = client_of(token="secret")
    assert (await client.get("/chat/?token=wrong")).status_code == 401
    response = await client.get("/chat/?token=secret&a=1", follow_redirects=True)
    assert (response.status_code, response.url) == (200, "http://localhost:8000/chat/?a=1")
    assert "HttpOnly" in response.history[0].headers["set-cookie"]
    assert (await client.post("/chat/api")).status_code == 200


async def test_an_allowed_site_passes_the_preflight_without_the_token():
    site = "http://localhost:3000"
    headers = {"origin": site, "access-control-request-method": "POST"}
    response = await client_of(token="t", origins=[site]).options("/", headers=headers)
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, site)


async def test_an_endless_body_is_refused_at_the_limit():
    async def endless():
        while True:
            yield b"12345"

    client = client_of(max_body=10)
    assert (await client.post("/", content=b"1234567890")).status_code == 200
    assert (await client.post("/", content=endless())).status_code == 413


async def test_another_sites_websocket_is_closed():
    async def send(message):
        sent.append(message["type"])

    sent, headers = [], [(b"host", b"localhost"), (b"origin", b"http://other.example")]
    await Protection(echo)({"type": "websocket", "headers": headers}, None, send)
    assert sent == ["websocket.close"]


@pytest.mark.parametrize(
    "options",
    [{"token": ""}, {"hosts": "box"}, {"hosts": ["box:80"]}, {"hosts": ["*"]}, {"origins": ["*"]}],
)
def test_a_setting_that_cannot_work_is_refused(options):
    with pytest.raises(ConfigError):
        Protection(echo, **options)
