"""Attachments are sent in a form that the model accepts, and a refused one blocks nothing."""

import json
import random
import re
import wave
from base64 import b64decode, b64encode
from io import BytesIO

import PIL.Image
import pillow_heif
import pytest

from agentskit.adapters import adapter_for
from agentskit.core import BadRequestError, File, Image, Message, Request, codec
from agentskit.runtime import Agent
from agentskit.tools import tool
from support.adapters import collect_chunks
from support.images import encode_image
from support.provider import Provider, calls, error
from support.wire import body_for

CLAUDE = "claude-sonnet-4-6"


async def send_to_claude(attachment, **options):
    request = Request([Message.user(attachment)])
    body = await body_for("anthropic", request, model=CLAUDE, **options)
    return body["messages"][0]["content"][0]


def decode_image(block):
    bitmap = PIL.Image.open(BytesIO(b64decode(block["source"]["data"])))
    assert bitmap.get_format_mimetype() == block["source"]["media_type"]
    return bitmap


def encode_wav():
    output = BytesIO()
    with wave.open(output, "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(160))
    return output.getvalue()


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "GIF", "WEBP"])
@pytest.mark.parametrize("kind", [Image, File, lambda data: Image(data, "image/jpeg")])
async def test_accepted_image_is_sent_unchanged_under_its_real_type(image_format, kind):
    data = encode_image(image_format)
    block = await send_to_claude(kind(data))
    assert (block["type"], b64decode(block["source"]["data"])) == ("image", data)
    assert decode_image(block).format == image_format


@pytest.mark.parametrize("prolog", ["", '<?xml version="1.0"?>\n<!-- Logo -->\n'])
async def test_svg_without_a_media_type_is_sent_as_text(prolog):
    block = await send_to_claude(Image(f"{prolog}<svg width='1'/>".encode()))
    assert "<svg width='1'/>" in block["text"]


@pytest.mark.parametrize(("size", "expected"), [((9000, 1), (100, 1)), ((3, 9000), (1, 100))])
async def test_thin_image_keeps_at_least_one_pixel(size, expected):
    PIL.Image.new("RGB", size).save(output := BytesIO(), "PNG")
    block = await send_to_claude(Image(output.getvalue()), profile={"max_image_pixels": 100})
    assert decode_image(block).size == expected


@pytest.mark.parametrize(
    ("image_format", "mode", "color"),
    [
        ("BMP", "RGB", "gray"),
        ("TIFF", "CMYK", (0, 0, 0, 127)),
        ("TIFF", "I;16", 32896),
        ("TIFF", "RGBA", (0, 0, 0, 127)),
        ("AVIF", "RGB", "gray"),
        ("HEIF", "RGB", "gray"),
    ],
)
async def test_other_image_formats_are_converted(image_format, mode, color):
    pillow_heif.register_heif_opener()
    data = encode_image(image_format, color=color, mode=mode)
    bitmap = decode_image(await send_to_claude(Image(data)))
    assert (bitmap.format in {"PNG", "JPEG"}, bitmap.size) == (True, (64, 48))
    assert bitmap.getpixel((9, 9)) == pytest.approx((128, 128, 128), abs=4)


async def test_oversized_photo_is_resized_and_stays_upright():
    exif = PIL.Image.Exif()
    exif[PIL.Image.ExifTags.Base.Orientation] = 6
    block = await send_to_claude(Image(encode_image("JPEG", (9000, 450), exif=exif)))
    assert decode_image(block).size == (100, 2000)


async def test_image_over_the_byte_limit_is_compressed():
    output = BytesIO()
    PIL.Image.frombytes("RGB", (300, 300), random.Random(0).randbytes(270_000)).save(output, "PNG")
    block = await send_to_claude(Image(output.getvalue()), profile={"max_image_bytes": 20_000})
    assert len(b64decode(block["source"]["data"])) <= 20_000
    assert decode_image(block).width > 100


async def test_animation_becomes_its_first_frame():
    frames = [PIL.Image.new("RGB", (64, 48), "blue")]
    data = encode_image("GIF", save_all=True, append_images=frames)
    bitmap = decode_image(await send_to_claude(Image(data)))
    assert (bitmap.format, bitmap.getpixel((0, 0))) == ("PNG", (255, 0, 0))


async def test_data_url_is_decoded():
    url = "data:image/png;base64," + b64encode(encode_image("JPEG")).decode()
    assert decode_image(await send_to_claude(Image(url=url))).format == "JPEG"


@pytest.mark.parametrize(
    "attachment",
    [
        File(b"id,total\n1,2", name="orders.csv"),
        File(b"BM,total\n1,2", "Text/CSV; charset=utf-8"),
        Image(b"<svg>1,2</svg>", "image/svg+xml"),
    ],
)
async def test_text_file_is_sent_as_text(attachment):
    assert "1,2" in (await send_to_claude(attachment))["text"]


@pytest.mark.parametrize(
    ("attachment", "reason"),
    [
        (File(b"PK\x03\x04", name="report.zip"), "format 'zip'"),
        (File(encode_wav()), "format 'wav'"),
        (Image(b"heic", "image/heic"), "damaged"),
        (Image(encode_image("PNG", (4, 9000))[:80]), "damaged"),
        *[
            (Image(encode_image(name, (300, 300))[:-30]), "damaged")
            for name in ("PNG", "JPEG", "GIF")
        ],
        (Image(), "empty"),
        (Image(url="data:image/png;base64,a"), "base64"),
        (File(b"%PDF-" + bytes(20_000_000)), "larger than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_unusable_attachment_becomes_a_note(attachment, reason, caplog):
    assert reason in (await send_to_claude(attachment))["text"]
    assert reason in caplog.text


@pytest.mark.filterwarnings("ignore::UserWarning")
async def test_damaged_images_never_raise():
    generator = random.Random(0)
    attachments = []
    for image_format in ["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"] * 15:
        data = bytearray(encode_image(image_format))
        data[generator.randrange(min(len(data), 60))] = generator.randrange(3)
        attachments.append(Image(bytes(data[: generator.randint(1, 2 * len(data))])))
    request = Request([Message.user(*attachments)])
    body = await body_for("anthropic", request, model=CLAUDE, profile={"max_image_pixels": 32})
    assert len(body["messages"][0]["content"]) == len(attachments)


@pytest.mark.parametrize(
    ("provider", "model", "expected"),
    [
        ("openai-chat", "gpt-audio-1.5", '"format": "wav"'),
        ("openai-chat", "unknown", '"type": "input_audio"'),
        ("openai", "gpt-6.3-astra", '"audio_url": "data:audio/wav;base64,'),
        ("gemini", "gemini-flash-latest", '"mimeType": "audio/wav"'),
        ("openai", "gpt-5.5", "cannot access it"),
    ],
)
async def test_audio_is_sent_where_it_is_accepted(provider, model, expected):
    body = await body_for(provider, Request([Message.user(File(encode_wav()))]), model=model)
    assert expected in json.dumps(body)


async def test_file_url_is_a_note_where_it_cannot_be_fetched():
    request = Request([Message.user(File(url="https://a.test/a.pdf"))])
    assert "not its URL" in str(await body_for("openai-chat", request))
    assert "https://a.test/a.pdf" in str(await body_for("openai", request))


def get_images(request):
    """The data of each image in a request of the chat dialect."""
    return [b64decode(data) for data in re.findall(rb'base64,([^"]*)', request.body)]


async def run_turn(server, history, *parts):
    """Add a turn to `history`, as a new process would after loading it from a store."""
    history.append(Message.user(*parts))
    messages = [codec.decode(codec.dumps(message)) for message in history]
    adapter = adapter_for("openai-chat:m", base_url=server.url, retries=0)
    history.append((await collect_chunks(adapter, Request(messages)))[-1].message)


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "Could not process image"),
        error(400, "messages[1].content must be a string"),
        error(404, "No endpoints found that support image input"),
        error(500, "image input is not supported - you may need to provide the mmproj"),
    ],
)
async def test_only_the_refused_image_is_omitted_and_only_once(refusal):
    history = []
    with Provider(lambda request: refusal if b"bad" in get_images(request) else "ok") as server:
        await run_turn(server, history, "One", Image(b"old"))
        await run_turn(server, history, "Two", Image(b"bad"), Image(b"new"))
        request_count = len(server.requests)
        await run_turn(server, history, "Three")
        await run_turn(server, history, "Four")
    assert len(server.requests) == request_count + 2
    assert get_images(server.requests[-1]) == [b"old", b"new"]
    assert b"the provider refused it" in server.requests[-1].body
    assert Image(b"bad") in history[2].parts


async def test_refused_image_in_an_earlier_turn_does_not_cost_the_new_one():
    history = [Message.user(Image(b"bad")), Message.assistant("From another provider.")]
    refusal = error(400, "Invalid image")
    with Provider(lambda request: refusal if b"bad" in get_images(request) else "ok") as server:
        await run_turn(server, history, Image(b"new"))
    assert get_images(server.requests[-1]) == [b"new"]


@pytest.mark.parametrize(
    "refusal", [error(400, "Too many images provided"), error(413, "request_too_large")]
)
async def test_limit_on_the_total_omits_the_oldest_images(refusal):
    history = []
    with Provider(lambda request: refusal if len(get_images(request)) > 5 else "ok") as server:
        for index in range(12):
            await run_turn(server, history, Image(b"%d" % index))
            assert get_images(server.requests[-1])[-1] == b"%d" % index
    assert len(server.requests) == 12 + 3


async def test_unrelated_error_is_reported_after_a_bounded_number_of_requests():
    task = Message.user(*[Image(b"%d" % index) for index in range(30)])
    with Provider(lambda _: error(400, "The tool read_image is invalid")) as server:
        adapter = adapter_for("openai-chat:m", base_url=server.url)
        [failed] = await collect_chunks(adapter, Request([task]))
    assert (type(failed.error), len(server.requests)) == (BadRequestError, 6)


async def test_run_continues_after_a_refused_tool_image():
    screenshots = []

    @tool
    def take_screenshot() -> Image:
        """Take a screenshot."""
        screenshots.append(b"png")
        return Image(b"png")

    def respond(request):
        if get_images(request):
            return error(400, "image dimensions exceed max allowed size: 8000 pixels")
        return "ok" if screenshots else calls("take_screenshot")

    with Provider(respond) as server:
        agent = Agent(adapter_for("openai-chat:m", base_url=server.url), tools=[take_screenshot])
        assert (await agent.run("Show the page.")).content == "ok"
    assert len(screenshots) == 1
