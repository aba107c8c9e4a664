"""The cluster's `Worker`: it chooses a node for each order."""

import asyncio
import time
from collections.abc import Callable
from itertools import count

from siftloop.cluster.fleet import Fleet
from siftloop.cluster.remote import RemoteNode
from siftloop.core.endings import Ending
from siftloop.core.errors import InputError, SandboxError
from siftloop.core.tasks import Task
from siftloop.jobs.trial import TrialOrder
from siftloop.jobs.worker import Order, Report, SessionClient
from siftloop.transport.rpc import LinkLost

JOBS_PER_CPU = 32
"""Further jobs wait, so that the nodes left after a loss are not swamped into timing agents out."""
_AVOIDED_S = 60.0


class _NoNode(Exception):
    def __init__(self, ending: Ending, detail: str) -> None:
        self.report = Report(ending, detail)


class Dispatcher:
    def __init__(self, fleet: Fleet, warn: Callable[[str], None], wait_s: float) -> None:
        self._fleet, self._warn, self._wait_s = fleet, warn, wait_s
        self._numbers = count()
        self._said: set[tuple[str, str]] = set()

    async def perform(self, order: Order, session: SessionClient) -> Report:
        task = order.task if isinstance(order, TrialOrder) else None
        report = None
        while not report:
            job, declares = next(self._numbers), task and (task.cpus or task.memory_mb)
            try:
                node = await (self._reserved(job, task) if task and declares else self._least_busy(task))
                report = node and await self._perform_on(node, job, order, session)
            except _NoNode as none:
                return none.report
            finally:
                if declares:
                    self._fleet.driver.tell("release", job)
        return report

    async def _perform_on(
        self, node: RemoteNode, job: int, order: Order, session: SessionClient
    ) -> Report | None:
        """None if the node turns out not to suit the task, before anything ran."""
        node.load += 1
        try:
            if isinstance(order, TrialOrder) and (why := await node.prepare(order.task)):
                self._say(node, why, f"gets no tasks like {order.task.id}, which it cannot grade: {why}")
                return None
            report = await node.perform(job, order, session)
        except LinkLost as lost:
            return Report(Ending.LOST, f"Node {node.machine} was lost: {lost}.")
        except InputError as error:  # A file cannot be sent. Money may be spent by now, so the run pauses.
            return Report(Ending.SANDBOX_FAILED, str(error))
        except SandboxError as error:
            report = Report(Ending.SANDBOX_FAILED, str(error))
        finally:
            node.load -= 1
            self._fleet.announce()
        if report.ending == Ending.SANDBOX_FAILED:
            node.failed_at = time.monotonic()
            self._say(node, "", "had a sandbox fail, so other nodes are preferred for a while.")
            report.detail = f"On node {node.machine}: {report.detail}"
        return report

    async def _least_busy(self, task: Task | None) -> RemoteNode:
        while True:
            nodes = [node for node in self._suited(task) if node.is_open]
            if free := [node for node in nodes if node.load < JOBS_PER_CPU * node.machine.cpus]:
                return min(free, key=lambda node: (node.load + 1) / node.machine.cpus)
            await self._fleet.news()

    async def _reserved(self, job: int, task: Task) -> RemoteNode | None:
        """Ray chooses. It is told which nodes to avoid, and not which to use, so that it may add one."""
        fleet, cpus, memory_mb = self._fleet, task.cpus or 0, task.memory_mb or 0
        asked = f"{cpus:g} CPUs and {memory_mb} MB"
        suited = {node.machine.id for node in self._suited(task)}
        barred = [id for id in fleet.machines if id not in suited]
        reserving = asyncio.create_task(fleet.driver.call("reserve", job, cpus, memory_mb, barred))
        try:
            if not (await asyncio.wait([reserving], timeout=self._wait_s))[0]:
                machines = [node.machine for node in self._suited(task)]
                if not any(each.cpus >= cpus and each.memory_mb >= memory_mb for each in machines):
                    detail = f"Task {task.id} asks for {asked}, which no usable node has. Add a larger node."
                    raise _NoNode(Ending.SANDBOX_FAILED, detail)
                self._say(
                    None, asked, f"Jobs are waiting for Ray to free {asked}. Add nodes, or end other work."
                )
                return None
            id = reserving.result()
        except (LinkLost, RuntimeError) as error:
            raise _NoNode(Ending.LOST, f"Ray could not reserve {asked}: {error}.") from None
        finally:
            reserving.cancel()
        await fleet.until(lambda: id in fleet.refused or (id in fleet.nodes and fleet.nodes[id].is_open), 10)
        return node if (node := fleet.nodes.get(id)) and node.is_open else None

    def _suited(self, task: Task | None) -> list[RemoteNode]:
        """Those that could take the task, now or once they have started. Never none."""
        nodes = [node for node in self._fleet.nodes.values() if not node.link.lost]
        if not nodes or self._fleet.driver.lost:
            # The engine's retries give a node two minutes to join, and then the run pauses.
            raise _NoNode(Ending.LOST, self._fleet.why_empty())
        able = [node for node in nodes if not task or task.id not in node.cannot_grade]
        if task and not able:
            reasons = [node.cannot_grade.pop(task.id) for node in nodes]  # So that a retry asks again.
            raise _NoNode(Ending.SANDBOX_FAILED, f"No node can grade task {task.id}. {reasons[0]}")
        return [node for node in able if time.monotonic() - node.failed_at > _AVOIDED_S] or able

    def _say(self, node: RemoteNode | None, cause: str, text: str) -> None:
        """Warn once for each cause."""
        if (key := (node.machine.id if node else "", cause)) not in self._said:
            self._said.add(key)
            self._warn(f"Node {node.machine} {text}" if node else text)
