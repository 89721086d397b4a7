import gzip
import ssl
import subprocess

import pytest

from agentskit.core import ConfigError, ToolError
from agentskit.tools import AddressGuard, fetch
from support.programs import program


@pytest.fixture
def get(site, guard, use):
    def read(path, start=0, **options):
        url = f"http://site.test:{site.port}{path}"
        return use(fetch(guard=guard, **options), url=url, start=start)

    return read


def answering(*addresses, allow=()):
    """A guard with a stub resolver. Asking it opens no connection."""

    async def resolver(_):
        return addresses

    return AddressGuard(allow, resolver=resolver)


@pytest.mark.parametrize(
    "address",
    [
        *["127.0.0.1", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.0.1", "169.254.0.1"],
        *["100.64.0.1", "224.0.0.1", "::1", "::", "fe80::1", "fd00::1", "fec0::1", "ff0e::1"],
        *["::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::10.0.0.1", "2002:a00:1::"],
    ],
)
async def test_one_private_address_among_public_ones_is_enough_to_refuse(address):
    with pytest.raises(ToolError, match="not a public address"):
        await answering("11.0.0.1", address).resolve("a.test")


async def test_public_and_allowed_addresses_pass():
    addresses = ("11.0.0.1", "2a00::1", "64:ff9b::11.0.0.1", "10.1.2.3")
    assert await answering(*addresses, allow=["10.1.0.0/16"]).resolve("a.test") == addresses


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"])
async def test_by_default_this_machine_is_off_limits(site, use, host):
    with pytest.raises(ToolError, match="not a public address"):
        await use(fetch(), url=f"http://{host}:{site.port}/")
    assert not site.requests


async def test_each_redirect_is_checked(site, get):
    targets = {"/in": f"http://inner.test:{site.port}/page", "/file": "file:///a", "/loop": "/loop"}
    site.routes = {path: (302, {"Location": to}, "") for path, to in targets.items()}
    for path, cause in {"/in": "not a public", "/file": "Only http", "/loop": "redirects"}.items():
        with pytest.raises(ToolError, match=cause):
            await get(path)
    assert "/page" not in [request.path for request in site.requests]


async def test_a_page_becomes_markdown_with_links_that_work(site, get):
    site.routes["/old"] = (301, {"Location": "/docs/a"}, "")
    site.routes["/docs/a"] = """<title>Guide</title><style>p{}</style><nav>Menu</nav>
        <h2>Café</h2><script>x()</script><p>See <a href="b">my_page</a>.<ul><li>one</li></ul>"""
    link = f"http://site.test:{site.port}/docs/b"
    assert (await get("/old")).split("\n\n") == [
        "# Guide",
        "## Café",
        f"See [my_page]({link}).",
        "* one",
    ]
    assert site.requests[-1].headers["Host"] == f"site.test:{site.port}"


@pytest.mark.parametrize(
    ("media_type", "body"),
    [
        ("text/html; charset=koi8-r", "чай".encode("koi8-r")),
        ("text/html", "<meta charset=windows-1251>чай".encode("cp1251")),
        ("text/html; charset=nonsense", "чай".encode()),
        ("text/plain", "чай".encode("utf-16")),
        ("application/json", "чай".encode()),
    ],
)
async def test_text_is_read_in_its_own_encoding(site, get, media_type, body):
    site.routes["/"] = (200, {"Content-Type": media_type}, body)
    assert await get("/") == "чай"


async def test_a_pdf_is_read(site, get):
    pdf = b"""%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/Contents 4 0 R
/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>> endobj
4 0 obj <</Length 27>> stream
BT /F 9 Tf (Room 12) Tj ET
endstream endobj
trailer <</Root 1 0 R>>
startxref
0
%%EOF"""
    site.routes["/"] = (200, {"Content-Type": "application/pdf"}, pdf)
    assert await get("/") == "Room 12"


async def test_a_long_text_comes_in_pages(site, get):
    site.routes["/"] = "a" * 20_000 + "the end"
    assert (await get("/")).endswith("[7 more characters: fetch with start=20000.]")
    assert await get("/", start=20_000) == "the end"


async def test_a_page_is_downloaded_once_for_all_its_parts(site, guard, use, monkeypatch):
    tool, url = fetch(guard=guard), f"http://site.test:{site.port}/"
    site.routes["/"] = "a" * 20_000 + "b" * 20_000 + "first version"
    await use(tool, url=url)
    site.routes["/"] = "a" * 40_000 + "second version"
    assert (await use(tool, url=url, start=20_000)).startswith("bbb")
    assert await use(tool, url=url, start=40_000) == "first version"
    assert len(site.requests) == 1

    monkeypatch.setattr("agentskit.tools._pages._CACHE_SECONDS", -1)
    await use(tool, url=url)
    assert await use(tool, url=url, start=40_000) == "second version"
    assert len(site.requests) == 3


async def test_deep_nesting_and_merged_cells_lose_nothing(site, get):
    site.routes["/deep"] = "<div>" * 2000 + "innermost"
    site.routes["/table"] = "<table class=x><tr><td rowspan=2 style='a:b'>A<td>1<tr><td>2</table>"
    assert await get("/deep") == "innermost"
    assert '<td rowspan="2">A</td><td>1</td></tr><tr><td>2</td>' in await get("/table")


async def test_what_cannot_be_read_gets_a_clear_answer(site, get):
    site.routes = {
        "/big": (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(11_000_000))),
        "/zip": (200, {"Content-Type": "application/zip"}, b"PK"),
        "/pdf": (200, {"Content-Type": "application/pdf"}, b"no"),
        "/slow": lambda _: site.closing.wait(),
    }
    causes = {"/big": "limit", "/zip": "not text", "/pdf": "PDF", "/no": "404"}
    for path, cause in {**causes, "/\n/": "not valid"}.items():
        with pytest.raises(ToolError, match=cause):
            await get(path)
    with pytest.raises(ToolError, match=r"within 0\.2 s"):
        await get("/slow", timeout=0.2)


async def test_a_certificate_is_checked_against_the_name(site, use, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=t -addext subjectAltName=DNS:site.test"
    openssl = [program("openssl", "apt-get install openssl"), *request.split()]
    subprocess.run([*openssl, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    site.socket = tls.wrap_socket(site.socket, server_side=True)
    site.routes["/"] = "private"
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    secure = fetch(guard=answering("127.0.0.1", allow=["127.0.0.1"]))
    assert await use(secure, url=f"site.test:{site.port}/") == "private"
    with pytest.raises(ToolError, match="certificate"):
        await use(secure, url=f"https://other.test:{site.port}/")


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setattr("agentskit.tools._extras.find_spec", lambda _: None)
    with pytest.raises(ConfigError, match=r"pip install .*tools\[web\]"):
        fetch()
