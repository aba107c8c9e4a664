"""The page: one HTML document whose policy lets nothing load or run but its own script and styles."""

import base64
import hashlib
import html
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import msgspec

from siftloop.api.status import read_run
from siftloop.core.failures import HEADINGS
from siftloop.report.overview import overview, sentence
from siftloop.report.texts import pack_texts, script_json
from siftloop.store.folder import RunFolder

OPENING = b'<!doctype html>\n<html lang="en" data-generator="siftloop">\n'
"""How a report of ours is told from a file of the user's."""
MOST_BYTES = 16_000_000
LEAST_TEXT_BYTES = 2_000_000

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = (
    *("dom", "patch", "address", "model", "charts", "texts", "diff", "trace", "beside", "verdict", "change"),
    *("runs", "tree", "failures", "trials", "candidate", "search", "tasks", "live", "main"),
)
_ICON = (
    "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E"
    "%3Ccircle cx='8' cy='8' r='5.5' fill='none' stroke='%232f62d9' stroke-width='3'/%3E%3C/svg%3E"
)


def file_page(folders: Sequence[RunFolder]) -> bytes:
    figures = figures_json(folders)
    room = max(MOST_BYTES - len(figures), LEAST_TEXT_BYTES) // len(folders)
    texts = [pack_texts(folder, folder.state(), room) for folder in folders]
    sentences = [sentence(read_run(folder), folder.state()) for folder in folders]
    return _page(sentences, figures, msgspec.json.encode(texts))


def live_page(figures: bytes) -> bytes:
    return _page([], figures, None)


def figures_json(folders: Sequence[RunFolder], **live: object) -> bytes:
    runs = [overview(read_run(folder), folder.state()) for folder in folders]
    if len(runs) > 1:
        for run, name in zip(runs, _names(folders), strict=True):
            run["name"] = name
    plans = [folder.state().plan for folder in folders]
    splits = {(plan.tasks_digest, frozenset(plan.held_out), plan.sealed_items) for plan in plans}
    return script_json({"runs": runs, "sameTasks": len(splits) == 1, "headings": HEADINGS, **live})


def policy(*, live: bool) -> str:
    script, style = (
        base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (_script(), _style())
    )
    return (
        f"default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    ) + ("; connect-src 'self'" if live else "")


def _page(sentences: Sequence[str], figures: bytes, texts: bytes | None) -> bytes:
    paragraphs = "".join(f"<p>{html.escape(text)}</p>" for text in sentences)
    head = f"""\
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy(live=texts is None)}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>siftloop report</title>
<link rel="icon" href="{_ICON}">
<style>{_style()}</style>
<body>
<noscript>{paragraphs}<p>The rest of this report needs JavaScript.</p></noscript>
"""
    data = b'<script type="application/json" id="%s">%s</script>\n'
    parts = [OPENING, head.encode(), data % (b"figures", figures), data % (b"texts", texts) if texts else b""]
    return b"".join([*parts, f"<script>{_script()}</script>\n".encode()])


def _names(folders: Sequence[RunFolder]) -> list[str]:
    """As little of each path as tells the runs apart."""
    paths = [folder.path.resolve() for folder in folders]
    names = [path.name for path in paths]
    if len(set(names)) < len(set(paths)):
        names = [os.path.relpath(path, os.path.commonpath(paths)) for path in paths]
    return [os.fsencode(name).decode(errors="replace") for name in names]


@cache
def _script() -> str:
    sources = ((_ASSETS / f"{name}.js").read_text(encoding="utf-8") for name in _SCRIPTS)
    return "\n".join(['"use strict";', *sources])


@cache
def _style() -> str:
    return (_ASSETS / "page.css").read_text(encoding="utf-8")
