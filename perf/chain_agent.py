"""A made-up agent of three equal stages, its stochastic model and its improver, for `perf.reuse`.

Both run inside the search's process, so that whole searches are quick. Their calls pass the real gateway.
"""

import random
from contextlib import asynccontextmanager
from functools import cache
from math import exp
from statistics import fmean

import aiohttp

from siftloop.core.jobs import Scored
from siftloop.core.sandbox import File
from siftloop.core.trace import Trace
from siftloop.jobs.trial import TrialOrder
from siftloop.jobs.worker import Report
from tests.support.provider import Reply

STAGES = ("first", "second", "last")
START = dict.fromkeys(STAGES, 1.5) | {"parser": 1.5, "fifth": 0.0}
"""A file for each. `parser` acts after the last call, and `fifth` is added on one task in five."""
TRIALS_PER_PROPOSAL = 20


@cache
def difficulty(task, part):
    return random.Random(task).gauss(0, 1.5) + random.Random(f"{task} {part}").gauss(0, 1)


def chance(skill, task, stage):
    return 1 / (1 + exp(difficulty(task, stage) - skill))


def prompt(skills, task, stage):
    return skills[stage] + skills["fifth"] * (int(task) % 5 == 0)


def true_score(skills, tasks=range(10_000, 12_000)):
    def own(task):
        first, second, last = (chance(prompt(skills, task, stage), task, stage) for stage in STAGES)
        return first * second * last * (skills["parser"] > difficulty(task, "parser"))

    return fmean(own(str(task)) for task in tasks)


def as_files(skills):
    return {f"{part}.txt": f"{skill}\n" for part, skill in skills.items()}


def skills_in(files):
    return {part: float(files[f"{part}.txt"].data) for part in START}


def model(seed):
    """It never gives the same reply twice. One wrong stage spoils the rest."""
    rng = random.Random(seed)

    def reply(body):
        text = body["messages"][0]["content"]
        if text == "improve":
            change = f"{rng.choice([*STAGES, 'parser'])} {rng.gauss(0, 0.7)}"
            return Reply(change, input_tokens=0, output_tokens=300 * TRIALS_PER_PROPOSAL)
        stage, skill, task, before, *_ = text.split()
        is_right = before == "right" and rng.random() < chance(float(skill), task, stage)
        return Reply(f"{'right' if is_right else 'wrong'} {rng.random()}", input_tokens=0, output_tokens=100)

    return reply


class Worker:
    def __init__(self, read_commit, http, url):
        self.read_commit, self.http, self.url = read_commit, http, url

    async def perform(self, order, client):
        if order.start_only:
            return Report()
        skills = skills_in(await self.read_commit(order.commit))
        if not isinstance(order, TrialOrder):
            part, _, change = (await self.ask(order, "improve", 300 * TRIALS_PER_PROPOSAL)).partition(" ")
            skills |= {part: skills[part] + float(change)} if part else {}
            files = {name: File(text.encode()) for name, text in as_files(skills).items()}
            return Report(trace=Trace(stdout=f"Change the {part}."), files=files)
        task, said = order.task.id, "right"
        for stage in STAGES:
            said = await self.ask(order, f"{stage} {prompt(skills, task, stage)} {task} {said}", 100)
        is_right = said.startswith("right") and skills["parser"] > difficulty(task, "parser")
        answer = "right" if is_right else "wrong"
        return Report(trace=Trace(stdout=answer), result=Scored({task: float(is_right)}))

    async def ask(self, order, text, limit):
        body = {"model": order.model, "max_tokens": limit, "messages": [{"role": "user", "content": text}]}
        headers = {"x-api-key": order.env["OPENAI_API_KEY"]}
        async with self.http.post(self.url, json=body, headers=headers) as reply:
            return (await reply.json())["choices"][0]["message"]["content"] if reply.ok else ""


@asynccontextmanager
async def worker(given):
    """For `search.executor`."""
    port = await given.gateway.listen("127.0.0.1", 0)
    async with aiohttp.ClientSession() as http:
        yield Worker(given.read_commit, http, f"http://127.0.0.1:{port}/v1/chat/completions")
