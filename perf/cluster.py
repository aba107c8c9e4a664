"""What a Ray cluster gives and costs, as root: python -m perf.cluster [PART ...]

A head and two nodes run on this machine, in a network namespace that has only loopback. The runs are real:
engine, journal, gateway, Ray and bubblewrap. The model is scripted, and only waits.
"""

import argparse
import multiprocessing
import tempfile
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psutil

import siftloop
from siftloop.demo.configure import example_config
from tests.support.cluster import ON_RAY, ray_cluster, trial_results
from tests.support.project import write
from tests.support.provider import Provider, Reply

AGENT = r"""
address=${OPENAI_BASE_URL#http://} && address=${address%/v1}
read -r calls wait_s
for ((call = 0; call < calls; call++)); do
    printf -v body '{"model":"scripted","messages":[{"role":"user","content":"%s %20000s"}]}' $wait_s $call
    exec 3<>"/dev/tcp/${address%:*}/${address#*:}"
    printf 'POST /v1/chat/completions HTTP/1.0\r\nx-api-key: %s\r\nContent-Length: %s\r\n\r\n%s' \
        "$OPENAI_API_KEY" ${#body} "$body" >&3
    read -r -N 100000 reply <&3
    [[ $reply == *"200 OK"* ]] || exit 1
done
echo done
"""
"""Light enough for a thousand to run here. Each call sends 20 KB over a new connection."""
CALLS_A_MINUTE = 20


class Everything:
    """Runs the start once on each task, so that choosing a job costs nothing."""

    def __init__(self):
        self._given = 0

    def next(self, state):
        if self._given == len(state.tasks):
            return None
        self._given += 1
        return siftloop.Trial(state.start.id, state.tasks[self._given - 1])

    def standings(self, state):
        return siftloop.Standings(state.start.id)


def provide(pipe):
    def script(body):
        provider.requests.clear()
        return Reply("word " * 100, delay_s=float(body["messages"][0]["content"].split()[0]))

    with Provider(script) as provider:
        pipe.send(provider.model(max_output_tokens=200))
        pipe.recv()


@contextmanager
def scripted_model():
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=provide, args=(theirs,), daemon=True)
    process.start()
    yield ours.recv()
    process.kill()


def coordinator_cpu_s():
    """This process, and its Ray driver."""
    me = psutil.Process()
    drivers = [
        c for c in me.children() if c.status() != "zombie" and "cluster.driver" in " ".join(c.cmdline())
    ]
    return sum(sum(process.cpu_times()[:2]) for process in (me, *drivers))


def measure(folder, model, slots, jobs, calls, wait_s):
    """From the first job's start to the last one's end: seconds, and the coordinator's CPU seconds."""
    rows = "".join(f"t{n},{calls} {wait_s},done\n" for n in range(jobs))
    write(folder, {"agent/main.sh": AGENT, "tasks.csv": f"id,input,expected\n{rows}"})
    search = {"workers": slots, "budget_usd": 1e5, "max_proposals": 0, "judge": False}
    config = {
        "search": search | {"strategy": f"{__name__}:Everything"},
        "agent": {"path": str(folder / "agent"), "command": ["bash", "{agent}/main.sh"]},
        "tasks": {"path": str(folder / "tasks.csv"), "holdout": 0},
        "models": {"agent": model},
    }
    marks = []

    def watch(engine):
        if not marks or not engine.running:
            marks.append((time.monotonic(), coordinator_cpu_s()))

    run = siftloop.run(config, folder / "run", overrides=ON_RAY, watch=watch)
    assert (run.candidates[0].trials, run.candidates[0].score) == (jobs, 1), run
    return [after - before for before, after in zip(*marks[:2], strict=True)]


def scaling(folders, model, options):
    job = {"calls": 2, "wait_s": options.job_s / 2}
    one, many = (2 * n / measure(next(folders), model, n, 2 * n, **job)[0] for n in (1, 64))
    print(f"Jobs that wait {options.job_s:g} s: 1 slot does {one:.3f} a second, and 64 slots {many:.2f}.")
    print(f"  That is {many / one / 64:.0%} of 64 times one.")


def ceiling(folders, model, options):
    job_s = measure(next(folders), model, 32, 500, 0, 0)[1] / 500
    call_s = (measure(next(folders), model, 32, 32, 100, 0)[1] - 32 * job_s) / 3200
    for name, cpu_s in (("job", job_s), ("model call", call_s)):
        print(f"A {name}: {1000 * cpu_s:.2f} ms of the coordinator's CPU, or {1 / cpu_s:.0f} a core-second.")
    slots = options.slots
    seconds, cpu_s = measure(next(folders), model, slots, slots, CALLS_A_MINUTE, 60 / CALLS_A_MINUTE)
    print(
        f"{slots} slots, each with a one-minute trial of {CALLS_A_MINUTE} calls, ended after {seconds:.0f} s."
    )
    print(f"  The coordinator used {cpu_s:.1f} CPU-s, which is {cpu_s / 60:.2f} cores at one trial a minute.")


def demo(folders, *_):
    trials = []
    for overrides in ([], ON_RAY):
        with example_config(["search.workers=1", "search.strategy=sift", *overrides]) as config:
            run = siftloop.run(config, next(folders))
        trials.append(trial_results(run.path))
        print(f"Demo, {config.search.executor}: {len(trials[-1])} trials, best {run.best}, {run.verdict}")
    both = trials[0].keys() & trials[1].keys()
    print(f"  Of {len(both)} trials in both, {sum(trials[0][key] != trials[1][key] for key in both)} differ.")


def polyglot(_, __, options):
    config = {"tasks": {"path": str(options.polyglot), "only": options.only}}
    here, there = (siftloop.evaluate(config, reference=True, overrides=each) for each in ([], ON_RAY))
    differ = sum(a.score != b.score for a, b in zip(here.tasks, there.tasks, strict=True))
    print(f"Polyglot's solutions on {len(here.tasks)} tasks: {here.score} locally, {there.score} on Ray.")
    print(f"  {differ} differ; {sum(task.score is None for task in there.tasks)} have no score.")


def main():
    parts = {part.__name__: part for part in (scaling, ceiling, demo, polyglot)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["scaling", "ceiling"], help=", ".join(parts))
    parser.add_argument("--job-s", type=float, default=10, help="how long a job waits, for scaling")
    parser.add_argument("--slots", type=int, default=1000, help="for ceiling")
    parser.add_argument("--polyglot", type=Path, help="a checkout, for that part")
    parser.add_argument("--only", nargs="+", default=["python/*"], help="its tasks")
    options = parser.parse_args()
    if set(options.parts) - parts.keys() or ("polyglot" in options.parts and not options.polyglot):
        parser.error(f"The parts are {', '.join(parts)}; the last needs --polyglot.")
    cpus = -(-max(options.slots, 64) // 64)
    with (
        tempfile.TemporaryDirectory() as top,
        ray_cluster(cpus, cpus, hidden=[top, *([options.polyglot.resolve()] if options.polyglot else [])]),
        scripted_model() as model,
    ):
        folders = (Path(top, str(number)) for number in count())
        for name in options.parts:
            parts[name](folders, model, options)
            print(f"  (load average {psutil.getloadavg()[0]:.1f})", flush=True)


if __name__ == "__main__":
    main()
