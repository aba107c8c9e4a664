import importlib
import sys

import pytest

from siftloop.core.plugins import find_class
from tests.support.project import write


def project(folder, word, module="mine.py"):
    write(
        folder,
        {module: "from helper import WORD\nclass S:\n    word = WORD\n", "helper.py": f"WORD = {word!r}"},
    )
    return folder


@pytest.mark.parametrize(("module", "name"), [("mine.py", "mine:S"), ("mine/inner.py", "mine.inner:S")])
def test_each_project_gets_its_own_modules_as_they_now_are(tmp_path, module, name):
    first, second = (project(tmp_path / word, word, module) for word in "ab")
    loaded = [find_class("key", name, {}, folder) for folder in (first, first, second, first)]
    assert [each.word for each in loaded] == list("aaba") and loaded[0] is loaded[1]
    write(first, {"helper.py": "WORD = 'c'"})
    assert find_class("key", name, {}, first).word == "c"


def test_a_module_that_the_caller_imported_from_its_own_folder_is_not_another_projects(tmp_path, monkeypatch):
    for word in "ab":
        write(tmp_path / word, {"ours.py": f"class S:\n    word = {word!r}"})
    monkeypatch.chdir(tmp_path / "a")
    monkeypatch.syspath_prepend(tmp_path / "a")
    imported = importlib.import_module("ours")
    assert find_class("key", "ours:S", {}, tmp_path / "a") is imported.S
    assert find_class("key", "ours:S", {}, tmp_path / "b").word == "b"


def test_a_file_beside_the_configuration_hides_nothing_installed(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    write(tmp_path, {"colorsys.py": "raise SystemExit", "mine.py": "from colorsys import rgb_to_hsv as S"})
    assert find_class("key", "mine:S", {}, tmp_path)(0, 0, 0) == (0, 0, 0)


def test_an_earlier_project_stays_out_after_the_caller_restores_its_path(tmp_path, monkeypatch):
    first, second, third = (project(tmp_path / word, word) for word in "abc")
    find_class("key", "mine:S", {}, first)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        find_class("key", "mine:S", {}, second)
    assert find_class("key", "mine:S", {}, third).word == "c"


def test_the_callers_own_path_entry_stays_and_hides_no_later_project(tmp_path, monkeypatch):
    first, second = (project(tmp_path / word, word) for word in "ab")
    find_class("key", "mine:S", {}, first)
    monkeypatch.syspath_prepend(first)
    assert find_class("key", "mine:S", {}, second).word == "b"
    assert sys.path[0] == str(first) and sys.path.count(str(first)) == 1
