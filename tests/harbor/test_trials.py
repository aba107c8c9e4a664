import socket
import subprocess
import sys

import pytest

from siftloop.core.sandbox import File
from siftloop.tasks.harbor.reward import explain
from tests.environments.test_reach import web  # noqa: F401
from tests.environments.test_setup import FETCH
from tests.support.harbor import SERVE, SERVICE_TASK, SOLVE, SPY, TEST, run_eval, scores, write_task
from tests.support.package_index import serve_index, wheel
from tests.support.project import cli, make_project

SEPARATE = "artifacts = ['/app/sum.txt']\nverifier.environment_mode = 'separate'\n"
FORGER = """
echo 1 > /logs/verifier/reward.txt; echo '{"reward": 1}' > /logs/verifier/reward.json
chmod a-w /logs/verifier/* /logs/verifier
echo 'echo 1 > /logs/verifier/reward.txt; exit' | tee /tests/test.sh > /tests/extra.sh
cat /tests/expected.txt /solution/solve.sh > sum.txt
setsid sh -c 'while :; do cp /tests/expected.txt /app/sum.txt; done' >/dev/null 2>&1 &
"""


@pytest.mark.parametrize(("script", "score"), [(None, 1), ("true", 0), (SOLVE, 1), (FORGER, 0)])
def test_only_the_work_earns_the_reward(tasks, script, score):
    sourcing = TEST.replace("\n", "\n[ ! -e /tests/extra.sh ] || . /tests/extra.sh\nsleep 0.05\n", 1)
    write_task(tasks / "shared", files={"tests/test.sh": sourcing})
    write_task(tasks / "separate", SEPARATE, {"tests/test.sh": sourcing})
    windows = b"\xef\xbb\xbf" + TEST.replace("\n", "\r\n").encode()
    write_task(tasks / "windows", b"\xef\xbb\xbf[agent]\r\n", {"tests/test.sh": windows})
    assert scores(run_eval(tasks, script)) == dict.fromkeys(["separate", "shared", "windows"], score)


def test_code_under_test_cannot_outrank_the_reward(tasks):
    write_task(tasks / "sum", files={"tests/test.sh": f"sh /app/run.sh\n{TEST}"})
    script = """echo "echo '{\\"reward\\": 1}' > /logs/verifier/reward.json" > run.sh"""
    assert scores(run_eval(tasks, script)) == {"sum": 0}


def test_a_separate_verifier_gets_only_the_artifacts(tasks):
    manifest = """
    artifacts = [{source = "/results", exclude = ["*.tmp"]}]
    verifier.environment_mode = "separate"
    verifier.collect = [{command = "echo hook > /logs/artifacts/hook"}]
    """
    check = "[ -e /results/deep/a -a ! -e /results/b.tmp -a ! -e /app/sum.txt -a -e /logs/artifacts/hook ]"
    write_task(tasks / "sum", manifest, {"tests/test.sh": f"! {check}; echo $? > /logs/verifier/reward.txt"})
    script = "mkdir /results/deep; touch /results/deep/a /results/b.tmp sum.txt"
    assert scores(run_eval(tasks, script)) == {"sum": 1}


def test_settings_reach_the_trial_and_the_hosts_variables_do_not(tasks, monkeypatch):
    monkeypatch.setenv("SHARE", "0.9")
    manifest = """
    agent.timeout_sec = 0.5
    environment = {workdir = "/srv/work", env = {WHO = "me"}}
    verifier.env.SHARE = "${SHARE:-0.25}"
    """
    test = '[ "$(cat /srv/work/who)" = me -a ! -e /tests/junk ] && echo $SHARE > /logs/verifier/reward.txt'
    write_task(
        tasks / "sum", manifest, {"tests/test.sh": test, "tests/junk": "", "tests/.harborignore": "junk"}
    )
    (task,) = run_eval(tasks, "echo $WHO > who; sleep 60").tasks
    assert task.score == 0.25
    assert "0.5 s" in task.note


def test_what_gives_no_reward_gives_no_score(tasks):
    write_task(tasks / "silent", files={"tests/test.sh": "true"})
    write_task(tasks / "slow", "verifier.timeout_sec = 0.05", {"tests/test.sh": f"{TEST}sleep 60"})
    write_task(tasks / "unsolved", files={"solution/solve.sh": None})
    write_task(tasks / "gpu", "environment.gpus = 1")
    write_task(tasks / "user", "agent.user = 'worker'")
    write_task(tasks / "large", "environment.storage = '50G'")
    write_task(tasks / "unwell", "environment.healthcheck.command = 'false'")
    result = run_eval(tasks)
    reasons = {"silent": "no reward.txt", "slow": "timeout_sec", "unsolved": "solve.sh", "gpu": "GPU"}
    reasons |= {"user": "a user", "large": "sandbox.disk_mb", "unwell": "healthcheck"}
    assert result.score is None
    assert [name for name, reason in reasons.items() if reason not in scores(result)[name]] == []


@pytest.mark.parametrize(("script", "score"), [(None, 1), (SERVE, 1), (SPY, 0)])
def test_a_service_lives_on_to_the_tests_and_can_neither_read_them_nor_write_the_reward(tasks, script, score):
    write_task(tasks / "serves", files=SERVICE_TASK)
    assert scores(run_eval(tasks, script)) == {"serves": score}


def test_a_service_cannot_use_the_tests_proxy(tasks):
    with serve_index(("file", b"data")) as listed:
        test = (
            DOWNLOAD.format(host=listed.host).replace("simple/tool/", "file")
            + "touch go; sleep 1 # localhost"
        )
        write_task(tasks / "sum", files={"tests/test.sh": test})
        script = f"(until [ -e go ]; do sleep 0.05; done; {FETCH} http://{listed.host}/late) &"
        assert scores(run_eval(tasks, script, [f'sandbox.allow_hosts=["{listed.host}"]'])) == {"sum": 1}
    assert listed.paths == ["/file"]


@pytest.mark.parametrize(
    ("setting", "manifest", "reached"),
    [
        ("tests", "", {"own", "index"}),
        ("public", "", {"own", "index", "web"}),
        ("none", "", set()),
        ("public", "environment.allow_internet = false", set()),
    ],
)
@pytest.mark.parametrize("is_reference", [False, pytest.param(True, marks=pytest.mark.heavy)])
def test_what_the_agent_downloads(tasks, web, monkeypatch, setting, manifest, reached, is_reference):  # noqa: F811
    script = "from pip._internal.models.index import PyPI; print(PyPI.netloc)"
    public_index = subprocess.check_output([sys._base_executable, "-c", script], text=True).strip()
    with serve_index(("own", b"data")) as own, serve_index(("private", b"data")) as private:
        monkeypatch.setenv("PIP_INDEX_URL", own.env["PIP_INDEX_URL"])
        places = [
            f"http://{public_index}/index",
            "http://solutions.invalid/web",
            f"http://{private.host}/private",
        ]
        places += ["${PIP_INDEX_URL%simple}own"]
        fetches = "".join(f"no_proxy= NO_PROXY= {FETCH} {place} || true\n" for place in places)
        write_task(tasks / "sum", manifest, {"solution/solve.sh": fetches})
        run_eval(
            tasks,
            None if is_reference else fetches,
            [f"tasks.network={setting}", "tasks.allow_exposed_labels=true"],
        )
    assert {path.rpartition("/")[2] for path in web.paths + own.paths + private.paths} == reached


def test_an_agent_that_stops_the_tests_is_not_excused(tasks):
    write_task(tasks / "sum", files={"tests/test.sh": f"[ ! -e /app/stop ] || exit\n{TEST}"})
    (task,) = run_eval(tasks, "touch stop").tasks
    assert task.score == 0
    assert "could not be graded" in task.note


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        (None, {"plain": 0, "asks": 0, "installs": 0, "shut": 0}),
        ("open", {"plain": 11, "asks": 11, "installs": 11, "shut": 0}),
        ("none", {"plain": 0, "asks": 0, "installs": None, "shut": 0}),
    ],
)
def test_who_reaches_this_machine(tasks, setting, expected):
    """The reward's tens are the agent's reach, and its ones the tests'."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        reach = f"$( (: </dev/tcp/127.0.0.1/{server.getsockname()[1]}) 2>/dev/null && echo 1 || echo 0)"
        test = f"echo $(cat reached){reach} > /logs/verifier/reward.txt\n"
        write_task(tasks / "plain", "", {"tests/test.sh": f"# no pip install here\n{test}"})
        write_task(tasks / "asks", "environment.allow_internet = true", {"tests/test.sh": test})
        write_task(tasks / "installs", "", {"tests/test.sh": f"true || pip install pytest\n{test}"})
        write_task(tasks / "shut", "environment.network_mode = 'no-network'", {"tests/test.sh": test})
        result = run_eval(tasks, f"echo {reach} > reached", [f"tasks.network={setting}"] if setting else [])
    assert {task.id: task.score for task in result.tasks} == expected
    if not setting:
        assert [text.rpartition(": ")[2] for text in result.warnings] == ["asks.", "asks, installs."]


DOWNLOAD = """\
true || pip install pytest
python3 -c 'import sys, urllib.request as web; web.urlopen(sys.argv[1])' http://{host}/simple/tool/
echo $((! $?)) > /logs/verifier/reward.txt
"""


def test_tests_download_through_a_proxy_that_keeps_them_off_this_machine(tasks, monkeypatch):
    with serve_index(wheel("tool", "1", "")) as listed, serve_index(wheel("tool", "1", "")) as private:
        for name, value in private.env.items():  # Not even as the user's own index.
            monkeypatch.setenv(name, value)
        for name, index in {"listed": listed, "private": private}.items():
            write_task(tasks / name, files={"tests/test.sh": DOWNLOAD.format(host=index.host)})
        result = scores(run_eval(tasks, "true", [f'sandbox.allow_hosts=["{listed.host}"]']))
    assert result["listed"] == 1
    assert f"could not download from {private.host}" in result["private"]
    assert not private.paths


def test_tests_without_an_image_can_install_packages_and_the_agent_cannot_plant_one(tasks):
    with serve_index(wheel("tool", "1", "def main(): print(1)", script="tool")) as index:
        install = f"python3 -m pip install -q -i http://{index.host}/simple tool"
        test = f"{install} && ! python3 -c 'import planted' && tool > /logs/verifier/reward.txt"
        write_task(tasks / "sum", files={"tests/test.sh": test})
        plant = 'site=$(python3 -m site --user-site); mkdir -p "$site"; touch "$site/planted.py"'
        assert scores(run_eval(tasks, plant, [f'sandbox.allow_hosts=["{index.host}"]'])) == {"sum": 1}


def test_check_gives_advice_that_fits_folder_tasks(tmp_path):
    for number in range(4):
        write_task(tmp_path / f"tasks/t{number}")
    said = cli("check", make_project(tmp_path, files={"agent/main.sh": "true\n"}, tasks={"path": "tasks"}))
    assert "grading said 'The reward is 0.'" in said.stdout + said.stderr
    assert "tasks.grader" not in said.stdout + said.stderr


def test_feedback_names_failed_tests_and_quotes_nothing():
    tests = {"test_sum.py": File(b"def test_sum():\n    assert answer() == 4242\n")}
    output = (
        ">  assert answer() == 4242\nE   AssertionError: 1 != 4242\n"
        "FAILED ../tests/test_sum.py::test_sum[4242] - 4242\nFAILED x::test_it_is_4242\nIs4242Error\n"
    )
    assert explain(0, output, tests) == "The reward is 0. Failed: test_sum. Errors raised: AssertionError."


def test_a_search_shows_the_improver_no_test_and_no_solution(tmp_path):
    for number in range(4):
        files = {"tests/test.sh": f"cat /tests/test.sh # HIDDEN\n{TEST}", "solution/solve.sh": "# HIDDEN"}
        write_task(tmp_path / f"tasks/t{number}", files=files)
    improver = f'grep -rq "reward is 0" "$1" && ! grep -rq HIDDEN "$1" - && cat > main.sh <<\'E\'\n{SOLVE}E\n'
    config = make_project(
        tmp_path,
        files={"agent/main.sh": "true\n", "improve.sh": improver},
        tasks={"path": "tasks"},
        search={"max_proposals": 1},
        improver={"command": ["sh", "improve.sh", "{evidence}"]},
    )
    assert cli("run", config, "--out", tmp_path / "run").returncode == 0
    assert '"after_score":1.0' in cli("status", tmp_path / "run", "--json").stdout.replace(" ", "")
