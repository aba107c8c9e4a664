"""The reference pages name everything that a user can type or import."""

import re

import pytest

import siftloop
from siftloop.cli.main import COMMANDS
from siftloop.core.events import Verdict
from siftloop.core.plugins import find_class
from siftloop.simulation.spec import CauseSpec, SkillSpec, shipped_worlds
from siftloop.strategies.catalog import BUILT_IN
from tests.support.pages import ROOT


def strategy_names():
    classes = [find_class("search.strategy", name, BUILT_IN) for name in BUILT_IN]
    return [key for each in classes if hasattr(each, "Settings") for key in each.Settings.model_fields]


NAMES = {
    "commands.md": lambda: [*COMMANDS, *Verdict.__struct_fields__],
    "api.md": lambda: siftloop.__all__,
    "strategies.md": strategy_names,
    "simulator.md": lambda: [*shipped_worlds(), *SkillSpec.model_fields, *CauseSpec.model_fields],
}


@pytest.mark.parametrize("page", NAMES)
def test_every_name_stands_in_its_page_as_code(page):
    code = " ".join(re.findall(r"`+([^`]+)`+", (ROOT / "docs" / page).read_text()))
    assert set(NAMES[page]()) - set(re.findall(r"[\w-]+", code)) == set()
