"""What every executor promises the engine, and what every worker promises a job."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import psutil  # type: ignore[import-untyped]
import pytest
import pytest_asyncio
from aiohttp.test_utils import TestServer

from siftloop.api.planning import evaluation_plan
from siftloop.api.runtime import Runtime, open_runtime
from siftloop.core.config_file import parse_config
from siftloop.core.endings import Ending
from siftloop.core.events import Limits
from siftloop.core.executor import Executor, JobOutcome
from siftloop.core.files import GrowingFolder, write_files
from siftloop.core.jobs import Scored, Trial
from siftloop.core.sandbox import File
from siftloop.core.trace import Trace
from siftloop.engine.ledger import JobAccount, Ledger
from siftloop.jobs.propose import EditOrder
from siftloop.jobs.sessions import open_sessions
from siftloop.testing.scripts import CALL_USD, FILES, KEY, NAP, EchoModel, configuration


@dataclass
class ExecutorUnderTest:
    executor: Executor
    runtime: Runtime | None = None
    model: EchoModel | None = None
    commit: str = ""

    def submit(self, number: int, task: str, budget_usd: float = 1.0, delay_s: float = 0.0) -> JobAccount:
        self.ledger = Ledger(0.0, lambda: budget_usd, lambda _: None)
        account = JobAccount(self.ledger, 1.0)
        self.executor.submit(number, Trial("c0", task, held_out=True), account, delay_s)
        return account

    async def collect(self, count: int) -> list[JobOutcome]:
        outcomes: list[JobOutcome] = []
        async with asyncio.timeout(120):
            while len(outcomes) < count:
                outcomes += await self.executor.collect()
        return sorted(outcomes, key=lambda outcome: outcome.number)

    async def run(self, task: str, **options: Any) -> JobOutcome:
        self.submit(0, task, **options)
        [outcome] = await self.collect(1)
        return outcome


def sleepers() -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] * (process.cmdline() == ["sleep", NAP])
    return found


class ExecutorContract:
    """Needs `bench`, an `ExecutorUnderTest`."""

    pytestmark = pytest.mark.asyncio(loop_scope="class")

    async def test_each_job_yields_one_outcome_under_its_number(self, bench: ExecutorUnderTest) -> None:
        tasks = ["right", "wrong", "declares"] * 3
        for number, task in enumerate(tasks):
            bench.submit(number, task)
        outcomes = await bench.collect(len(tasks))
        assert [(each.number, each.ending, each.result) for each in outcomes] == [
            (number, Ending.OK, Scored({task: float(task != "wrong")})) for number, task in enumerate(tasks)
        ]
        assert await bench.executor.collect() == []

    async def test_a_delay_passes_on_the_executors_clock(self, bench: ExecutorUnderTest) -> None:
        before = bench.executor.now()
        await bench.run("right", delay_s=0.3)
        assert bench.executor.now() >= before + 0.3

    async def test_a_job_pays_from_its_account(self, bench: ExecutorUnderTest) -> None:
        account = bench.submit(0, "asks")
        assert (await bench.collect(1))[0].result == Scored({"asks": 1.0})
        assert account.spent_usd == pytest.approx(CALL_USD)
        assert account.spent_usd > 0 == bench.ledger.reserved_usd

    async def test_a_job_that_cannot_be_paid_for_has_no_result(self, bench: ExecutorUnderTest) -> None:
        outcome = await bench.run("asks", budget_usd=1e-9)
        assert (outcome.ending, outcome.result, bench.ledger.spent_usd) == (Ending.OUT_OF_MONEY, None, 0)

    async def test_cancelled_jobs_leave_no_outcome_and_no_process(self, bench: ExecutorUnderTest) -> None:
        for number in range(2):
            bench.submit(number, "sleeps")
        async with asyncio.timeout(60):
            while bench.runtime and len(sleepers()) < 4:
                await asyncio.sleep(0.05)
        await bench.executor.cancel()
        assert not sleepers()
        assert await bench.executor.collect() == []
        assert (await bench.run("right")).ending == Ending.OK


class WorkerContract(ExecutorContract):
    """Needs `settings`, a `[search]` table, with the scope of the class. It must work on this machine."""

    @pytest_asyncio.fixture(scope="class", loop_scope="class")
    @classmethod
    async def bench(
        cls, settings: dict[str, Any], tmp_path_factory: pytest.TempPathFactory
    ) -> AsyncIterator[ExecutorUnderTest]:
        folder, model = tmp_path_factory.mktemp("project"), EchoModel()
        write_files({name: File(text.encode()) for name, text in FILES.items()}, folder)
        async with AsyncExitStack() as stack:
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            patch.setenv("CONTRACT_KEY", KEY)
            patch.syspath_prepend(folder)
            for module in ("contract_scripts", "contract_rules"):
                stack.callback(sys.modules.pop, module, None)
            server = await stack.enter_async_context(TestServer(model.app))
            config = parse_config(
                configuration(f"http://127.0.0.1:{server.port}") | {"search": settings}, folder
            )
            runtime = await stack.enter_async_context(open_runtime(config, ["agent", "improver"]))
            await runtime.prepare(runtime.tasks)
            commit = runtime.sources.add(runtime.read_agent())
            state = runtime.evaluation(
                evaluation_plan(runtime), Limits(budget_usd=1, max_job_usd=1), [commit]
            ).state
            yield ExecutorUnderTest(runtime.executor(state), runtime, model, commit)

    @pytest.mark.parametrize(
        ("task", "ending", "score"),
        [
            ("data", Ending.OK, 1),
            ("judged", Ending.OK, 1),
            ("excused", Ending.OK, 1),
            ("crashes", Ending.CRASHED, None),
            ("late", Ending.TIMED_OUT, None),
            ("refused", Ending.PROVIDER_REFUSED, None),
            ("judge refuses", Ending.PROVIDER_REFUSED, None),
        ],
    )
    async def test_endings(
        self, bench: ExecutorUnderTest, task: str, ending: Ending, score: float | None
    ) -> None:
        outcome = await bench.run(task)
        items = outcome.result.items if isinstance(outcome.result, Scored) else {}
        assert (outcome.ending, items.get(task)) == (ending, score)

    async def test_only_a_live_token_is_accepted(self, bench: ExecutorUnderTest) -> None:
        assert bench.model
        calls = bench.model.calls
        assert "401" in (await bench.run("stranger")).detail
        assert bench.model.calls == calls

    async def test_the_key_is_in_no_other_process(self, bench: ExecutorUnderTest) -> None:
        trace = msgspec.json.decode((await bench.run("looks")).trace or b"", type=Trace)
        assert trace.stderr.startswith("sk-job-")
        assert "CONTRACT_KEY" not in trace.stdout
        for process in psutil.Process(os.getpid()).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if "ray" in (command := " ".join(process.cmdline())) or ".cluster." in command:
                    assert KEY not in process.environ().values()

    async def test_an_improver_gets_its_evidence_and_tools_and_hands_back_files(
        self, bench: ExecutorUnderTest, tmp_path: Path
    ) -> None:
        assert bench.runtime
        large, record = os.urandom(5 << 20), GrowingFolder(tmp_path)
        write_files({"record/index": File(b""), "candidates/c0/main": File(b"")}, tmp_path)
        record.announce(["candidates"])
        order = EditOrder(
            commit=bench.commit,
            brief="Do better.",
            evidence={"a/trace": File(large), "b/trace": File(large)},
            record=record,
            command=["{improver}/edit"],
            tools={
                "edit": File(
                    b"#!/bin/sh\ncat > brief; cp /evidence/b/trace /evidence/record/index .; rm ask.py\n",
                    True,
                )
            },
        )
        for count in range(1, 4):
            with (tmp_path / "record/index").open("a") as index:
                index.write("row")
            record.announce(["record/index"])
            account = JobAccount(Ledger(0.0, lambda: 1.0, lambda _: None), 1.0)
            async with open_sessions(bench.runtime.gateway, "improver", account) as sessions:
                report = await sessions.send(order, bench.runtime.worker)
            assert sorted(report.files) == ["brief", "index", "trace"]
            assert (report.files["brief"].data, report.files["trace"].data) == (b"Do better.", large)
            assert report.files["index"].data == b"row" * count
