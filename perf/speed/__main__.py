"""Times every command and API call, beside baselines from the same run. Prints Markdown. Linux only.

    python -m perf.speed [SECTION ...] [--release DIR] [--gepa ENV] [--openevolve ENV] [--shinka ENV]
    python -m perf.speed --quick --release DIR

DIR is a checkout of the last release. Each ENV is a virtual environment that holds that tool.
The tools run where there is only loopback.
"""

import argparse
import compileall
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from perf.speed import framework, overhead, proposals, scaling
from perf.speed.inputs import SIZES
from perf.speed.measure import print_table
from tests.support.provider import Provider

QUICK = (framework.framework, proposals.proposal, proposals.tries, scaling.features, overhead.size)
USUAL = (
    *(overhead.trial, overhead.harness, overhead.start, overhead.decision),
    *(*QUICK, scaling.commands, scaling.api, scaling.examples),
)
SECTIONS = {section.__name__.replace("_", "-"): section for section in (*USUAL, scaling.whole_search)}


@dataclass(frozen=True, eq=False)
class Bench:
    folder: Path
    provider: Provider
    rivals: dict[str, Path]
    only: str
    sizes: list[str]
    release: Path | None


def main():
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="sections:\n" + "\n".join(f"  {name:14}{each.__doc__}" for name, each in SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION")
    parser.add_argument("--only", default="", help="only the commands and calls whose name holds this")
    parser.add_argument(
        "--quick", action="store_true", help="the sections that take four minutes, without small inputs"
    )
    parser.add_argument("--release", type=Path, metavar="DIR")
    for name in overhead.MODULES:
        parser.add_argument(f"--{name}", type=Path, metavar="ENV")
    options = parser.parse_args()
    if unknown := set(options.sections) - SECTIONS.keys():
        parser.error(f"there is no section {unknown.pop()}")
    rivals = {name: path.absolute() for name in overhead.MODULES if (path := getattr(options, name))}
    # As pip leaves a package. The other tools get their bytecode from an import that is not timed.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    compileall.compile_dir(overhead.ROOT / "src", rx=re.compile("/(starter|example|tasks)/"), quiet=1)
    with tempfile.TemporaryDirectory() as folder, Provider(lambda _: "2") as provider:
        os.environ["SIFTLOOP_CACHE"] = f"{folder}/cache"
        sizes = [name for name in SIZES if not (options.quick and name == "small")]
        bench = Bench(Path(folder), provider, rivals, options.only, sizes, options.release)
        sections = [SECTIONS[name] for name in options.sections] or (QUICK if options.quick else USUAL)
        targets = [target for section in sections for target in section(bench)]
    rows = ((*target[:3], "Yes" if target.met else "No") for target in targets)
    print_table("Targets", ["Measure", "Target", "Measured", "Met"], rows)


if __name__ == "__main__":
    main()
