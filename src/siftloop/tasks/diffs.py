"""What an agent changed, as the improver is shown it."""

import difflib

from siftloop.core.sandbox import Files

_LONGEST_PAIR = 600_000
_MOST_CHARACTERS = 100_000


def diff(before: Files, after: Files) -> str:
    text = ""
    for name in sorted(before.keys() | after.keys()):
        old, new = (files[name].data if name in files else b"" for files in (before, after))
        if old == new and (name in before) == (name in after):
            continue
        if b"\0" in old + new or len(old) + len(new) > _LONGEST_PAIR:
            text += f"{name} differs.\n"
        else:
            source = f"a/{name}" if name in before else "/dev/null"
            target = f"b/{name}" if name in after else "/dev/null"
            lines = difflib.unified_diff(_lines(old), _lines(new), source, target, lineterm="")
            text += "".join(f"{line}\n" for line in lines)
        if len(text) > _MOST_CHARACTERS:
            return text[:_MOST_CHARACTERS] + "\n[... the rest is left out ...]\n"
    return text


def _lines(data: bytes) -> list[str]:
    return data.decode("utf-8-sig", errors="replace").splitlines()
