"""How long a large run's report takes to write and to open, and its size. Needs `chromium` on PATH.

python -m perf.report_speed [RUN]
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.support.big_run import write_run
from tests.support.browser import chromium, opened

REPEATS = 3
# Selects a candidate, and gives the milliseconds from navigation until that has been painted.
RESPOND = """async () => {
  document.getElementById("node-c1").dispatchEvent(new MouseEvent("click"));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now();
}"""


def write_report(run: Path, page: Path) -> tuple[float, float]:
    began, cpu = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(
        [sys.executable, "-m", "siftloop", "report", run, "--out", page], check=True, capture_output=True
    )
    return time.monotonic() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu


def open_report(browser, page: Path) -> tuple[float, float]:
    with opened(browser, page.as_uri()) as tab:
        wall = tab.evaluate(RESPOND) / 1000
        devtools = tab.context.new_cdp_session(tab)
        devtools.send("Performance.enable")
        metrics = {each["name"]: each["value"] for each in devtools.send("Performance.getMetrics")["metrics"]}
        return wall, metrics["ProcessTime"]


def tell(what: str, timings: list[tuple[float, float]]) -> None:
    wall, cpu = map(median, zip(*timings, strict=True))
    print(f"{what}: {wall:.2f} s by the clock, {cpu:.2f} s of CPU (medians of {REPEATS})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run, page = Path(sys.argv[1] if sys.argv[1:] else f"{scratch}/run"), Path(scratch, "report.html")
        if not sys.argv[1:]:
            write_run(run, candidates=1000, tasks=400, trials=50_000)
        tell("Writing", [write_report(run, page) for _ in range(REPEATS)])
        print(f"Size: {page.stat().st_size / 1e6:.1f} MB")
        with chromium() as browser:
            tell("Opening and a first click", [open_report(browser, page) for _ in range(REPEATS)])
