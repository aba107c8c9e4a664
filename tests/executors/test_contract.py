import pytest

from siftloop.core.executor import JobOutcome
from siftloop.core.jobs import Scored
from siftloop.simulation.executor import Quote, SimulatedExecutor
from siftloop.testing import WorkerContract
from siftloop.testing.worker import ExecutorContract, ExecutorUnderTest
from tests.support.cluster import ADDRESS, ray_cluster


class World:
    def quote(self, job):
        return Quote(0.001 if job.task == "asks" else 0.0, 600 if job.task == "sleeps" else 1)

    def perform(self, number, job):
        return JobOutcome(number, result=Scored({job.task: float(job.task != "wrong")}))


class TestSimulated(ExecutorContract):
    @pytest.fixture(scope="class")
    @classmethod
    def bench(cls):
        return ExecutorUnderTest(SimulatedExecutor(World()))


class TestLocal(WorkerContract):
    @pytest.fixture(scope="class")
    @classmethod
    def settings(cls):
        return {"executor": "local"}


@pytest.mark.heavy
class TestRay(WorkerContract):
    @pytest.fixture(scope="class")
    @classmethod
    def settings(cls, tmp_path_factory):
        with ray_cluster(1, 1, hidden=[tmp_path_factory.getbasetemp()]):
            yield {"executor": "ray", "address": ADDRESS}
