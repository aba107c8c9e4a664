"""How to install an optional part of siftloop."""

import json
import shlex
import sys
from importlib.metadata import distributions
from importlib.util import find_spec
from urllib.parse import unquote, urlsplit


def install_command(extra: str) -> str:
    """Into this environment, and from wherever siftloop was installed, since it is on no index."""
    records = (each.read_text("direct_url.json") for each in distributions(name="siftloop"))
    origin = json.loads(next(filter(None, records), "{}"))
    url = urlsplit(origin.get("url", ""))
    is_at_hand = url.scheme == "file"
    editable = ["-e"] if origin.get("dir_info", {}).get("editable") else []
    words = ["pip", "install", *editable, f"{unquote(url.path) if is_at_hand else '.'}[{extra}]"]
    words = [sys.executable, "-m", *words] if find_spec("pip") else ["uv", *words, "--python", sys.executable]
    return shlex.join(words) + ("" if is_at_hand else ", in a clone of siftloop")
