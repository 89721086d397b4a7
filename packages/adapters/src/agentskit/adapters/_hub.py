"""The settings of the Hugging Face client, for the local models and embedders."""

MAX_HUB_TIMEOUT_SECONDS = 86_400


def limit_hub_timeouts() -> None:
    """Cap the timeouts from the environment: past 24 days they raise `OverflowError`."""
    from huggingface_hub import constants

    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, name, min(getattr(constants, name), MAX_HUB_TIMEOUT_SECONDS))
