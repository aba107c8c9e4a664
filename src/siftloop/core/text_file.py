"""Reading a text file that the user named."""

from pathlib import Path

from siftloop.core.errors import InputError


def read_text(path: Path, limit_mb: int) -> str:
    try:
        if path.stat().st_size > limit_mb * 2**20:
            raise InputError(f"{path} is larger than the limit of {limit_mb} MB. Use a part of it.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Check the path and its permissions."
        ) from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8 (in a spreadsheet: CSV UTF-8).")
    return text
