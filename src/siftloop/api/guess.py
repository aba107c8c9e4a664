"""The form of every guess that `init` makes. The `guess_*` modules make them."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

_MODEL_NAME = re.compile(
    r"""["'`]((?:gpt-|o\d\b|claude-|gemini-|grok-|deepseek-|text-embedding-)[\w.-]*)["'`]"""
)


@dataclass(frozen=True, slots=True)
class Guess:
    table: dict[str, Any]
    """The keys for the configuration."""
    sentence: str
    source: str = ""
    """An agent's code."""

    @property
    def models(self) -> list[str]:
        """The names in the code, the likeliest main model first."""
        names = [name for name, _ in Counter(_MODEL_NAME.findall(self.source)).most_common()]
        return sorted(names, key=lambda name: "embedding" in name)
