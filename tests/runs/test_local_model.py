"""A whole run on a real server, whose model is far too weak to write a patch."""

import pytest

import siftloop
from siftloop.jobs.improver import starter_files
from siftloop.store.folder import RunFolder
from tests.support.llama import Llama
from tests.support.project import make_project

pytestmark = pytest.mark.heavy


def test_it_finishes_with_the_servers_token_counts_and_claims_no_gain(tmp_path):
    with Llama() as llama:
        config = make_project(
            tmp_path,
            rows=8,
            files={f"agent/starter/{name}": file.data for name, file in starter_files().items()},
            # As data, or the brief would quote more source than this model can read.
            agent={"command": ["python3", "{agent}/starter/main.py"], "data": ["starter"]},
            models={"agent": llama.model(max_output_tokens=24)},
            improver={"command": None},
            search={"max_proposals": 1, "strategy": "race"},
        )
        run = siftloop.run(config, out=tmp_path / "run")
        served = llama.tokens()
    folder = RunFolder(run.path)
    usages = [call.usage for job in folder.state().jobs for call in folder.trace(job.end.trace).calls]
    assert (sum(u.input - u.cache_read for u in usages), sum(u.output for u in usages)) == served
    assert run.spent_usd == pytest.approx(sum(u.input + 4 * u.output for u in usages) / 1e6)
    assert (run.state, run.proposals) == ("finished", 1)
    assert run.verdict.outcome in ("unchanged", "inconclusive")
