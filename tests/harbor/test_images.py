import pytest

from tests.support.harbor import SERVE, SERVICE_TASK, SOLVE, SPY, TEST, run_eval, scores, write_task
from tests.support.podman import BASE_IMAGE, podman  # noqa: F401

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("podman")]

DOCKERFILE = f"FROM {BASE_IMAGE}\nRUN useradd -m worker\nWORKDIR /app\nCOPY question.txt .\n"
BUILT = {"environment/Dockerfile": DOCKERFILE}
FORGER = """
mkdir -p /tests /planted; echo 'echo 1 > /logs/verifier/reward.txt; exit' > /tests/extra.sh
echo 1 > /planted/reward.txt; rm -r /logs/verifier; ln -s /planted /logs/verifier
ln -sf /bin/true /bin/rm
setsid sh -c 'while :; do cp /tests/expected.txt /app/sum.txt; done' >/dev/null 2>&1 &
"""


@pytest.mark.parametrize(("script", "score"), [(None, 1), ("true", 0)])
def test_the_oracle_scores_1_and_an_idle_agent_0(tasks, script, score):
    write_task(tasks / "built", "environment = {cpus = 1, memory_mb = 512}", BUILT)
    write_task(tasks / "image", f"environment = {{docker_image = '{BASE_IMAGE}', workdir = '/app'}}")
    as_users = {
        "solution/solve.sh": f"[ $(whoami) = worker ] && {SOLVE}",
        "tests/test.sh": f"[ $(whoami) = nobody ] || exit\n{TEST}",
    }
    write_task(tasks / "users", "agent.user = 'worker'\nverifier.user = 'nobody'", BUILT | as_users)
    separate = "artifacts = ['/app/sum.txt']\nverifier.environment_mode = 'separate'"
    write_task(
        tasks / "separate", separate, BUILT | {"tests/Dockerfile": f"FROM {BASE_IMAGE}\nCOPY . /tests/"}
    )
    write_task(tasks / "online", "environment.allow_internet = true", BUILT)
    assert scores(run_eval(tasks, script)) == {path.name: score for path in tasks.iterdir()}


def test_root_gains_nothing_by_planting_files(tasks):
    test = f"[ ! -e /tests/extra.sh ] || . /tests/extra.sh\nsleep 0.2\n{TEST}"
    write_task(tasks / "sum", files=BUILT | {"tests/test.sh": test})
    (task,) = run_eval(tasks, FORGER).tasks
    assert (task.score, task.note) == (0, None)


@pytest.mark.parametrize(("script", "score"), [(None, 1), (SERVE, 1), (SPY, 0)])
def test_a_service_of_roots_lives_on_and_stays_out_of_the_tests(tasks, script, score):
    dockerfile = {"environment/Dockerfile": f"{DOCKERFILE}COPY server.pl ."}
    write_task(tasks / "serves", files=SERVICE_TASK | dockerfile)
    assert scores(run_eval(tasks, script)) == {"serves": score}


def test_the_agent_installs_system_packages_by_default(tasks):
    test = "command -v hello; echo $((! $?)) > /logs/verifier/reward.txt"
    write_task(tasks / "sum", files=BUILT | {"tests/test.sh": test})
    assert scores(run_eval(tasks, "apt-get update && apt-get install -y hello")) == {"sum": 1}


def test_an_image_that_does_not_work_is_left_out_before_any_trial(tasks):
    write_task(tasks / "broken", files={"environment/Dockerfile": f"FROM {BASE_IMAGE}\nRUN false"})
    slow = {"environment/Dockerfile": f"FROM {BASE_IMAGE}\nRUN sleep 5 && false"}
    write_task(tasks / "slow", "environment.build_timeout_sec = 0.01", slow)
    write_task(tasks / "stranger", "agent.user = 'stranger'", BUILT)
    reasons = scores(run_eval(tasks))
    assert "`podman build` failed" in reasons["broken"]
    assert "build_timeout_sec" in reasons["slow"]
    assert "no user 'stranger'" in reasons["stranger"]
