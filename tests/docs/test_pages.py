"""Every page, with no marking up: its commands parse, its TOML loads, and its links lead somewhere."""

import ast
import json
import re
import shlex
import tomllib
from urllib.parse import unquote

import pytest

import siftloop
from siftloop.cli.main import COMMANDS, build_parser
from siftloop.core.config_file import parse_config
from tests.support.pages import FENCE, PAGES, ROOT, blocks

pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def test_commands_parse(page):
    for block in blocks(page, "sh", "bash", "console", ""):
        lines = block.replace("\\\n", " ")
        for line in re.findall(r"(?m)^\s*(?:\$ )?(?:\w+=\S+ )*(?:\S*/)?siftloop (.*)", lines):
            words = shlex.split(re.split(r" (?:\||>|2>|&&|&$)", line)[0], comments=True)
            try:
                build_parser(words[0]).parse_args(words)
            except SystemExit as exit:
                assert not exit.code, f"siftloop {line}"
    for name in re.findall(r"`siftloop ([a-z]+)", page.read_text()):
        assert name in COMMANDS


def test_code_is_well_formed(page, tmp_path):
    for block in blocks(page, "toml"):
        tables = tomllib.loads(block)
        if tables.keys() & {"search", "agent", "tasks", "models", "improver", "services", "sandbox"}:
            # An excerpt may leave out the keys that every configuration has.
            tables["tasks"] = {"path": "tasks.csv"} | tables.get("tasks", {})
            if not tables.get("agent", {}).keys() & {"entry", "cli"}:
                tables["agent"] = {"path": "agent", "command": ["true"]} | tables.get("agent", {})
            for model in tables.get("models", {}).values():
                model.setdefault("name", "any")
            assert parse_config(tables, tmp_path)
    for block in blocks(page, "python"):
        ast.parse(block)
        assert set(re.findall(r"(?<![\w\"/])siftloop\.(\w+)\(", block)) <= set(siftloop.__all__)
    for block in blocks(page, "json"):
        json.loads(block)


def test_links_lead_somewhere(page):
    prose, broken = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text())), []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", prose):
        name, _, anchor = unquote(link).partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
