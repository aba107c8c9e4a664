"""What a 300 MB file under `agent.data` adds to a trial and to the run folder.

python -m perf.agent_data
"""

import os
import resource
import statistics
import tempfile
import time
from pathlib import Path

import siftloop
from siftloop.api.evaluate import evaluate
from tests.support.project import make_project

TRIALS, ROUNDS = 200, 5


def cpu_s() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def project(folder: Path, size: int) -> Path:
    reads = 'head -c 1 "$0/index.bin" >/dev/null && sh "$0/main.sh" "$0"'
    agent = {"command": ["sh", "-c", reads, "{agent}"], "data": ["index.bin"]}
    return make_project(folder, rows=TRIALS, agent=agent, files={"agent/index.bin": os.urandom(size)})


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        configs = {
            name: project(Path(scratch, name), size) for name, size in (("1 B", 1), ("300 MB", 300 * 10**6))
        }
        times: dict[str, list[tuple[float, float]]] = {name: [] for name in configs}
        for _ in range(ROUNDS):
            for name, config in configs.items():
                cpu, wall = cpu_s(), time.monotonic()
                assert evaluate(config).score
                times[name].append((cpu_s() - cpu, time.monotonic() - wall))
        for name, config in configs.items():
            cpu, wall = (1000 * statistics.median(each) / TRIALS for each in zip(*times[name], strict=True))
            run = siftloop.run(
                config, config.with_name("run"), overrides=["search.judge=false", "search.workers=1"]
            )
            size = sum(path.stat().st_size for path in Path(run.path).rglob("*") if path.is_file())
            print(
                f"{name}: {cpu:.1f} ms of CPU and {wall:.1f} ms in all a trial; run of {size / 1000:.0f} kB"
            )


if __name__ == "__main__":
    main()
