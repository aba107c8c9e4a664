import json
import shutil
import subprocess
import sys

import pytest

import siftloop
from siftloop.cli.main import main
from siftloop.demo.configure import EXAMPLE, example_config
from siftloop.demo.stand_in.edits import REMEDIES
from siftloop.demo.tasks import exercises
from siftloop.tasks.catalog import load_tasks
from siftloop.tasks.split import split_tasks
from tests.demo.edited import PLAIN, edited
from tests.support.provider import Provider, text_of

SMALL = ['tasks.only=["python/slug", "python/clamp"]', "tasks.holdout=0", "search.judge=false"]


def sets(*overrides):
    return [word for override in overrides for word in ("--set", override)]


def test_a_small_demo_says_that_it_is_scripted_and_can_be_resumed(tmp_path, capsys):
    run = str(tmp_path / "run")
    assert main(["demo", "--out", run, *sets(*SMALL, "search.max_proposals=1")]) == 0
    assert "scripted stand-in" in capsys.readouterr().err
    assert main(["resume", run, "--json", *sets("search.max_proposals=2")]) == 0
    printed = capsys.readouterr()
    status = json.loads(printed.out)
    assert (status["state"], status["proposals"]) == ("finished", 2) and "pretend" in printed.err
    assert status["candidates"][1]["state"] == "admitted"


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_a_named_model_takes_the_stand_ins_place(tmp_path, capsys, api):
    def solve(body):
        exercise = next(each for each in exercises() if each.stub() in text_of(body))
        return f"```python\n{exercise.code()}```"

    with Provider(solve) as provider:
        model = provider.model("other", api) | {"price": None}
        named = [f"models.agent.{key}={value}" for key, value in model.items() if value]
        demo = [
            "demo",
            "--json",
            "--out",
            str(tmp_path / "run"),
            *sets(*SMALL, *named, "search.max_proposals=0"),
        ]
        assert main(demo) == 2
        assert "price" in capsys.readouterr().err and not provider.requests
        assert main([*demo, *sets("models.agent.price={ input = 1, output = 4 }")]) == 0
    printed = capsys.readouterr()
    status = json.loads(printed.out)
    assert "stand-in" not in printed.err
    assert status["candidates"][0]["score"] == 1
    assert status["spent_usd"] == pytest.approx(provider.bill_usd)


@pytest.mark.heavy
def test_any_one_remedy_wins_enough_held_out_tasks_for_a_verdict(tmp_path):
    def solved(files, name):
        shutil.copytree(EXAMPLE / "agent", tmp_path / name)
        for path, text in files.items():
            (tmp_path / name / path).write_text(text)
        overrides = [f"agent.path={tmp_path / name}", f"tasks.only={json.dumps(held_out)}"]
        return {task.id for task in siftloop.evaluate(config, overrides=overrides).tasks if task.score}

    with example_config() as config:
        held_out = split_tasks(load_tasks(config.tasks, config.folder).tasks, None, config.tasks).held_out
        before = solved(PLAIN, "plain")
        for number, remedy in enumerate(REMEDIES):
            after = solved(edited(PLAIN, remedy, remedy.versions[0]), f"remedy-{number}")
            # Six wins and no loss is the least that a sign-flip test at 95% accepts.
            assert before <= after and len(after - before) >= 6


@pytest.mark.heavy
@pytest.mark.parametrize("strategy", ["race", "sift"])
def test_the_demo_ends_better(tmp_path, strategy):
    command = [shutil.which("siftloop", path=f"{sys.prefix}/bin"), "demo", "--json"]
    done = subprocess.run([*command, *sets(f"search.strategy={strategy}")], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    status = json.loads(done.stdout)
    assert status["proposals"] >= 8 and status["verdict"]["outcome"] == "better"
