import asyncio
import os
import resource
import signal
import threading
import time

import pytest

import siftloop
from siftloop.store.folder import RunFolder
from tests.support import chaos
from tests.support.project import adder, cli, make_project, start_cli
from tests.support.provider import Failure, Provider


def finish(run, provider):
    result = cli("resume", run)
    assert result.returncode == 0, result.stderr
    chaos.assert_nothing_repeated(chaos.recorded_events(run))
    finished = siftloop.open_run(run)
    assert finished.verdict.after_score == 1
    assert finished.spent_usd + finished.unconfirmed_usd >= provider.bill_usd - 1e-12
    return finished


def small_project(folder, provider):
    return make_project(folder, provider, rows=12, search={"max_proposals": 1})


def test_kills_at_random_moments(tmp_path):
    assert chaos.kill_and_resume(tmp_path, seed=1, kills=4) == 4


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c(tmp_path, presses):
    reached, release = threading.Event(), threading.Event()

    async def slow(body):
        if len(provider.requests) > 3:
            reached.set()
            await asyncio.to_thread(release.wait)
        return adder(body)

    run = tmp_path / "run"
    with Provider(slow) as provider:
        process = start_cli("run", small_project(tmp_path, provider), "--out", run, start_new_session=True)
        try:
            assert reached.wait(120)
            assert siftloop.open_run(run).state == "running"
            assert "in use" in cli("resume", run).stderr
            for _ in range(presses):
                # As a terminal does: to the whole process group.
                os.killpg(process.pid, signal.SIGINT)
                time.sleep(0.5)
            if presses == 2:
                process.wait(60)
        finally:
            release.set()
        stdout, _ = process.communicate()
        assert (process.returncode, "siftloop resume" in stdout) == (130, True)
        state = RunFolder(run).state()
        assert bool(state.unfinished) == (presses == 2)
        assert all(m.ending == "ok" for m in state.search.measurements)
        finished = finish(run, provider)
    assert presses == 2 or finished.spent_usd == pytest.approx(provider.bill_usd)


def test_a_full_disk_pauses_the_run(tmp_path):
    def fill_the_disk(body):
        if len(provider.requests) == 3:
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (4096, 4096))
        return adder(body)

    with Provider(fill_the_disk) as provider:
        env = {"PYTHONDONTWRITEBYTECODE": "1"}  # It would be cut short too.
        process = start_cli("run", small_project(tmp_path, provider), "--out", tmp_path / "run", env=env)
        _, stderr = process.communicate()
        assert (process.returncode, "disk space" in stderr) == (3, True), stderr
        assert "siftloop resume" in stderr
        finish(tmp_path / "run", provider)


def test_a_refused_key_pauses_the_run_and_scores_nothing(tmp_path):
    refusing = True
    with Provider(adder, faults=lambda body: refusing and Failure(401, "Bad key.")) as provider:
        result = cli("run", small_project(tmp_path, provider), "--out", tmp_path / "run")
        assert (result.returncode, "Bad key." in result.stdout) == (3, True)
        assert siftloop.open_run(tmp_path / "run").candidates[0].trials == 0
        refusing = False
        finish(tmp_path / "run", provider)
