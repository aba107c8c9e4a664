"""The most tokens that an image or a PDF in a request can be billed for."""

import base64
import io
import logging
import re
import warnings
from functools import lru_cache

from siftloop.core.errors import InputError, Refusal
from siftloop.core.extras import install_command

IMAGE_TOKENS = 50_000
"""The dearest known: gpt-4o-mini counts an image 33 times over."""
SCALED_IMAGE_TOKENS = 6_000
"""Claude and Gemini scale an image down until it takes fewer."""
SMALL_IMAGE_TOKENS = 2_500
PIXELS_PER_TOKEN = 400
PAGE_TOKENS = 8_000
"""A page is read both as text and as an image."""
_IMAGE_HEAD = 1 << 18
"""Enough base64 to hold an image's size."""


def image_tokens(data: object, model: str) -> int:
    """Less the base64 in `data`, which a request's bytes count but which is not billed as text."""
    encoded = _base64_in(data)
    tokens = SCALED_IMAGE_TOKENS if re.search("claude|gemini", model) else IMAGE_TOKENS
    if "4o-mini" not in model and (pixels := _pixels(encoded[:_IMAGE_HEAD])):
        tokens = min(tokens, max(SMALL_IMAGE_TOKENS, pixels // PIXELS_PER_TOKEN))
    return tokens - len(encoded)


def pdf_tokens(data: object, model: str) -> int:
    """Likewise less its base64."""
    encoded = _base64_in(data)
    if not (pages := _pages(encoded)):
        raise Refusal(
            "A file was refused, since its cost has no bound. Send text, images, or PDFs as base64."
        )
    return pages * (IMAGE_TOKENS if "4o-mini" in model else PAGE_TOKENS) - len(encoded)


def _base64_in(data: object) -> str:
    if not isinstance(data, str) or re.match("https?://", data):
        return ""
    return data.partition(",")[2] if data.startswith("data:") else data


def _decoded(encoded: str) -> io.BytesIO:
    return io.BytesIO(base64.urlsafe_b64decode(f"{encoded}=="))


def _pixels(encoded: str) -> int:
    from PIL import Image

    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(_decoded(encoded), formats=("PNG", "JPEG", "WEBP", "GIF")) as image,
        ):
            return image.width * image.height
    except Exception:  # A parser of any bytes fails in any way.
        return 0


@lru_cache(maxsize=4)  # A conversation sends its files again with every call.
def _pages(encoded: str) -> int:
    try:
        from pypdf import PdfReader
    except ImportError:
        command = install_command("pdf")
        raise InputError(f"Bounding the cost of a PDF needs the pdf extra. Run: {command}") from None

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    try:
        return len(PdfReader(_decoded(encoded)).pages)
    except Exception:
        return 0
