"""Long text, cut to fit a prompt, a record or a page."""


def shorten(text: str, most: int) -> str:
    """Keeps both ends, where the task and the error usually are."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[... {len(text) - most} characters left out ...]\n{text[-most // 2 :]}"
