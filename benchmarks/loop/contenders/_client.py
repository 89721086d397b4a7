"""The OpenAI SDK client that every peer is given, on its default transport or on aiohttp."""

from openai import AsyncOpenAI


def sdk_client(url, options):
    if "aiohttp" in options:
        from openai import DefaultAioHttpClient

        return AsyncOpenAI(
            base_url=url, api_key="unused", max_retries=0, http_client=DefaultAioHttpClient()
        )
    return AsyncOpenAI(base_url=url, api_key="unused", max_retries=0)
