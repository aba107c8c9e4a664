import pytest
from hypothesis import given
from hypothesis import strategies as st

from siftloop.core.config import TasksConfig
from siftloop.core.errors import GradingError, InputError
from siftloop.core.sandbox import Exit, File
from siftloop.tasks.catalog import load_tasks
from siftloop.tasks.harbor.folder import HarborTask
from siftloop.tasks.harbor.reward import read_reward
from tests.support.harbor import write_task

FULL = """
schema_version = "1.1"
novelty = 2026-01-01
[task]
name = "us/sum"
[[task.authors]]
name = "A model"
[agent]
timeout_sec = 90.0
[environment]
docker_image = "example.test/sum:1"
cpus = 0.5
memory = "2G"
gpus = 0
mcp_servers = []
[verifier.env]
"""


def load(path):
    return load_tasks(TasksConfig(path=path), path).tasks


def test_limits_are_read_and_the_canary_is_dropped(tasks):
    write_task(tasks / "sum", FULL, {"instruction.md": "<!-- a canary GUID -->\n# CANARY\n\n# Add\nNow.\n"})
    (task,) = load(tasks)
    assert (task.id, task.instruction) == ("sum", "# Add\nNow.\n")
    assert (task.timeout_s, task.cpus, task.memory_mb, task.needs_image) == (90, 0.5, 2048, True)


def test_the_path_may_be_one_task_or_lie_two_levels_above(tasks):
    write_task(tasks / "easy/sum")
    assert [task.id for path in (tasks / "easy/sum", tasks) for task in load(path)] == ["sum", "easy/sum"]


@pytest.mark.parametrize(
    ("manifest", "files", "message"),
    [
        ("[agent", {}, "not a valid task.toml"),
        ("agent.timeout_sec = 'soon'", {}, r"agent\.timeout_sec"),
        ("environment.cpus = nan", {}, r"environment\.cpus"),
        ("environment.memory = 'lots'", {}, r"environment\.memory"),
        ("", {"task.toml": None}, "Cannot read .*bad/task.toml"),
        ("", {"instruction.md": None}, "Cannot read .*instruction.md"),
        ("", {"instruction.md": "\n"}, "is empty"),
        ("", {"tests/test.sh": None}, "no tests/test.sh"),
    ],
)
def test_a_malformed_task_is_named(tasks, manifest, files, message):
    write_task(tasks / "good")
    write_task(tasks / "bad", manifest, files)
    with pytest.raises(InputError, match=message):
        load(tasks)


@pytest.mark.parametrize(
    ("manifest", "files", "named"),
    [
        ("environment.gpus = 1", {}, "gpus"),
        ("environment.os = 'windows'", {"tests/test.sh": None}, "windows"),
        ("[[environment.mcp_servers]]\nname = 'a'", {}, "mcp_servers"),
        ("[[steps]]\nname = 'a'", {"instruction.md": None}, "steps"),
        ("", {"environment/docker-compose.yaml": ""}, "docker-compose.yaml"),
        ("verifier.env.KEY = '${OPENAI_API_KEY}'", {}, "OPENAI_API_KEY"),
        ("environment.env.A = '${HF_TOKEN:-}'", {}, "HF_TOKEN"),
        ("environment.workdir = '/usr/src'", {}, "/usr/src"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(tasks, manifest, files, named):
    write_task(tasks / "sum", manifest, files)
    assert named in HarborTask.of(load(tasks)[0]).refusal()


def test_a_link_brings_in_no_file_of_the_host(tasks, tmp_path):
    write_task(tasks / "sum", files={"instruction.md": None})
    (tmp_path / "private").write_text("private")
    (tasks / "sum/instruction.md").symlink_to(tmp_path / "private")
    (task,) = load(tasks)
    assert not task.instruction
    assert "instruction.md" in HarborTask.of(task).refusal()


@given(st.sampled_from(["reward.txt", "reward.json"]), st.binary() | st.floats().map(lambda x: b"%r" % x))
def test_a_reward_is_a_finite_number_or_an_error(name, data):
    try:
        reward = read_reward(Exit(0), {name: File(data)}, None)
    except GradingError as error:
        assert name in str(error)
    else:
        assert reward == float(data.decode("utf-8-sig"))
        assert abs(reward) < float("inf")


def test_json_outranks_text_and_the_metric_picks_among_rewards():
    written = {"reward.txt": File(b"0"), "reward.json": File(b'{"speed": 3, "size": 0.5}')}
    assert read_reward(Exit(1), written, "size") == 0.5
    with pytest.raises(GradingError, match=r"tasks\.metric"):
        read_reward(Exit(0), written, None)


@pytest.mark.parametrize("text", [b"nan", b"inf", b"1e999"])
def test_a_reward_must_be_finite(text):
    with pytest.raises(GradingError, match="one finite number"):
        read_reward(Exit(0), {"reward.txt": File(text)}, None)
