"""Which of an agent's files are laid over each workspace."""

from collections.abc import Sequence
from functools import cache

from pathspec import GitIgnoreSpec

from siftloop.core.sandbox import Files

PERSONAL = ("*.local.*", "*.local", "AGENTS.override.md")
"""One person's own settings, which the team's agent does not have."""


def in_overlay(name: str, patterns: Sequence[str]) -> bool:
    return _spec(*patterns).match_file(name) and not is_personal(name)


def is_personal(name: str) -> bool:
    return _spec(*PERSONAL).match_file(name)


def overlay_files(files: Files, patterns: Sequence[str]) -> Files:
    return {name: file for name, file in files.items() if in_overlay(name, patterns)}


@cache
def _spec(*patterns: str) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(patterns)
