import json
import re
import traceback
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from siftloop.core.config import Count, Section
from siftloop.core.config_file import dump_config, load_config, parse_config, parse_section
from siftloop.core.config_shape import dotted, known_keys
from siftloop.core.errors import InputError

BASE = {"tasks": {"path": "tasks.csv"}, "agent": {"path": "agent", "command": ["./run"]}}
FOLDER = Path("/project")


def config_with(*overrides):
    return parse_config(BASE, FOLDER, overrides)


def test_a_folder_means_its_file_and_paths_start_there(tmp_path):
    (tmp_path / "siftloop.toml").write_bytes(
        b'\xef\xbb\xbf[tasks]\r\npath = "a/t.csv"\r\nholdout = "h.csv"\r\n'
    )
    config = load_config(tmp_path)
    assert (config.folder, config.tasks.path) == (tmp_path, tmp_path / "a/t.csv")
    assert config.tasks.holdout == tmp_path / "h.csv"


def test_a_dump_has_only_what_was_set_and_reads_back_equal():
    config = config_with(
        "search.sift.gate=2", "tasks.only=ids.txt", "models.agent.name=m", 'models.agent.also."e.3"={}'
    )
    dump = json.loads(json.dumps(dump_config(config)))
    assert dump["search"] == {"sift": {"gate": 2}}
    assert dump["tasks"] == {"path": "/project/tasks.csv", "only": "/project/ids.txt"}
    assert parse_config(dump, FOLDER) == config


@pytest.mark.parametrize(
    ("override", "key", "value"),
    [
        ("search.budget_usd = 20", "search.budget_usd", 20),
        ("search.judge=false", "search.judge", False),
        ("models.agent.name=3.5", "models.agent.name", "3.5"),
        ('models.agent.name="true"', "models.agent.name", "true"),
        ("models.agent.base_url=http://h/v1?a=b#c", "models.agent.base_url", "http://h/v1?a=b#c"),
        ("models.agent.params.temperature=0.5", "models.agent.params.temperature", 0.5),
        ("agent.env.LEVEL=1", "agent.env.LEVEL", "1"),
        ("tasks.path=2024", "tasks.path", "/project/2024"),
        ("tasks.only=python/*", "tasks.only", ["python/*"]),
        ("tasks.holdout=0", "tasks.holdout", 0),
        ("agent.command=python3 {agent}/m.py 'a | b'", "agent.command", ["python3", "{agent}/m.py", "a | b"]),
    ],
)
def test_overrides(override, key, value):
    found = dump_config(config_with("models.agent.name=m", override))
    for name in key.split("."):
        found = found[name]
    assert found == value


def test_an_empty_override_removes_a_key_and_the_source_is_untouched():
    assert config_with("agent=").agent is None
    assert "agent" in BASE


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("search.budget=5", "search.budget is not a known key. Did you mean 'budget_usd'"),
        ("search.shift.x=1", "Did you mean 'sift'"),
        ("search.sift=1", "write [search.sift]"),
        ("workers=2", "search.workers"),
        ("folder=x", "folder is not a known key"),
        ("search.workers=true", "search.workers is true or false, but must be a whole number"),
        ("search.workers=0", "search.workers must be greater than or equal to 1"),
        ("search.budget_usd=$5", "search.budget_usd must be a number"),
        ("search.budget_usd=inf", "finite"),
        ("search.seed=", "not set"),
        ("search.tolerance=0.1", 'without search.objective = "cost"'),
        ("tasks.holdout=1", "tasks.holdout must be less than 1"),
        ("tasks.holdout=rest", "tasks.only"),
        ("tasks.grader=exactly", "Did you mean 'exact'"),
        ("tasks.rubric=kind", 'without tasks.grader = "model"'),
        ('models.agent={name="m", api="openai", api_version="1"}', "api_version has no effect"),
        ('models.agent.name=""', "models.agent.name is empty"),
        ("tasks.grader=command", "needs tasks.command"),
        ("tasks.path=", "tasks.path is missing"),
        ("tasks.path.x=1", "tasks.path is not a table"),
        ("agent.command=a && b", '["sh", "-c"'),
        ('agent.command=["python3 main.py"]', "inside its first word"),
        ("agent.command=[python3,main.py]", "looks like a list"),
        ("agent.command=[]", "agent.command is empty"),
        ("budget", "KEY=VALUE"),
    ],
)
def test_errors_name_key_cause_and_fix(override, words):
    with pytest.raises(InputError, match=re.escape(words)):
        config_with(override)


@pytest.mark.parametrize("secret", ["sk-made-up-0123", "ab12" * 8, "gsk_" + "xY3" * 10])
@pytest.mark.parametrize(
    "line", ['api_key_env = "{}"', 'api_key = "{}"', "api_key_env = {}", 'api_key_env = ["{}"]']
)
def test_a_pasted_key_is_never_repeated(tmp_path, line, secret):
    text = f'[tasks]\npath = "t"\n[models.agent]\nname = "m"\n{line.format(secret)}\n'
    (tmp_path / "siftloop.toml").write_text(text)
    with pytest.raises(InputError) as caught:
        load_config(tmp_path)
    assert secret not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("path = \u201ct\u201d".encode(), "curly quotes"),
        (b'path = "C:\\Users"', "single quotes"),
        ("[tasks]".encode("utf-16"), "not UTF-8"),
        (b"#" * (2**20 + 1), "limit of 1 MB"),
    ],
    ids=range(4),
)
def test_unreadable_files(tmp_path, content, words):
    (tmp_path / "siftloop.toml").write_bytes(content)
    with pytest.raises(InputError, match=words):
        load_config(tmp_path)


def test_a_strategy_table_is_checked_like_the_rest():
    class Settings(Section):
        gate_tasks: Count = 4

    assert parse_section(Settings, {"gate_tasks": 2}, "search.sift").gate_tasks == 2
    with pytest.raises(InputError, match=r"search\.sift\.gate_task .* 'gate_tasks'"):
        parse_section(Settings, {"gate_task": 2}, "search.sift")


VALUES = st.sampled_from(["1", "-1", "nan", "true", "[]", "[1]", "{}", "{a=1}", "~x/y", "\0", "1979-05-27"])


@given(st.lists(st.tuples(st.sampled_from(known_keys()), st.integers(1, 5), VALUES | st.text()), max_size=2))
def test_any_override_is_refused_or_survives_a_dump(changes):
    with suppress(InputError):
        config = config_with(*(f"{dotted(key[:depth])}={value}" for key, depth, value in changes))
        assert parse_config(json.loads(json.dumps(dump_config(config))), FOLDER) == config


def test_the_manual_lists_exactly_the_keys():
    manual = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    listed = set(re.findall(r"^\| `([\w.]+)` \|", manual, re.MULTILINE))
    keys = {re.sub(r"^models\.\w+\.(also\.NAME\.)?", "models.ROLE.", ".".join(key)) for key in known_keys()}
    assert listed == keys | {"models.ROLE.also"}


def test_tasks_that_have_moved_are_not_taken_for_a_plain_table(tmp_path):
    """A resume reads the recorded configuration, whose tasks may have been a suite with its own graders."""
    assert config_with("models.grader.name=m", 'tasks.files=["checks.py"]').models.grader.name == "m"
    (table := tmp_path / "tasks.csv").write_text("input,expected\n")
    with pytest.raises(InputError, match=r'models.grader has no effect without tasks.grader = "model"'):
        config_with("models.grader.name=m", f"tasks.path={table}")
