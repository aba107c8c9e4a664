from argparse import ArgumentParser, Namespace
from pathlib import Path

from siftloop.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_runs(parser)
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="default: RUN/report.html, or ./report.html for several runs"
    )


def execute(args: Namespace) -> int:
    from siftloop.cli.output import say
    from siftloop.report.page import file_page
    from siftloop.store.folder import RunFolder

    folders = [RunFolder(run) for run in args.runs]
    for folder in folders:
        folder.state()
    out = args.out or Path(args.runs[0] if len(args.runs) == 1 else "", "report.html")
    _require_free(out, args.runs, named=args.out is not None)
    page = file_page(folders)
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(page)
    say(f"Wrote {out} ({max(len(page) / 1e6, 0.1):.1f} MB). It opens in any browser, offline.")
    return 0


def _require_free(out: Path, runs: list[Path], *, named: bool) -> None:
    from siftloop.core.errors import InputError
    from siftloop.report.page import OPENING

    if out.is_dir():
        raise InputError(f"{out} is a folder. Name a file with --out, such as {out / 'report.html'}.")
    target = out.resolve()
    for run in map(Path.resolve, runs):
        if target.is_relative_to(run) and target.relative_to(run).parts[0].startswith(
            ("journal.sqlite", "archive.git")
        ):
            raise InputError(f"{out} is part of the run's record. Name another file with --out.")
    if named or not (out.exists() or out.is_symlink()):
        return
    if out.is_file() and not out.is_symlink():
        with out.open("rb") as file:
            if file.read(len(OPENING)) == OPENING:
                return
    raise InputError(f"{out} exists and is not a siftloop report. Name a file with --out.")
