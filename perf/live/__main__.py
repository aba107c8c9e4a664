"""Live searches by siftloop and its rivals, scored on fresh tasks. See docs/results.md."""

import argparse
import asyncio
import subprocess
import sys
import time
from argparse import Namespace
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import msgspec

import siftloop
from perf.live import relay, scoring, searches, servers
from perf.live.answer import NAME, save
from perf.live.home import Home, Outcome, RunResult
from perf.live.workloads import WORKLOADS


def gepa(terms: searches.Terms) -> Outcome:
    from perf.live.gepa_search import GepaSearch  # Only this method needs the package.

    return GepaSearch(terms).run()


METHODS = {"race": searches.race, "see-all": searches.see_all, "gepa": gepa}


def build(home: Home, args: Namespace) -> list[str]:
    """write the workloads whose data is given"""
    if not (names := [name for name in WORKLOADS if getattr(args, name)]):
        sys.exit(f"Name a clone of the data with one of --{', --'.join(WORKLOADS)}.")
    for name in names:
        WORKLOADS[name].build(getattr(args, name), home.workload(name))
        print(f"{name}: {len(home.rows(name, 'search'))} search tasks, {len(home.rows(name, 'fresh'))} fresh")
    return names


def serve(home: Home, args: Namespace) -> None:
    """run the local models, their memo and the relay, until stopped"""
    if args.relay.resolve().is_relative_to(home.path):
        sys.exit("Answerers must not see the tasks. Name a --relay folder outside --home.")
    asyncio.run(servers.serve(home, args.server, args.models, args.relay.resolve(), args.threads))


def run(home: Home, args: Namespace) -> None:
    """make one search"""
    name = "-".join(filter(None, (args.workload, args.method, str(args.seed), args.tag)))
    folder, queues = home.path / "runs" / name, Path(home.servers["relay_folder"])
    if not NAME.fullmatch(name):
        sys.exit("Write --tag with letters, digits, dots and dashes.")
    if folder.exists() or any(queues.glob(f"queues/{name}.*/*.request")):
        sys.exit(f"There has been a run {name}. Give this one a --tag.")
    if bool(args.model) != bool(args.base_url):
        sys.exit("Give --model and --base-url together, or neither to use the relay.")
    price = dict(zip(("input", "output"), args.price, strict=True))
    given = {"name": args.model, "base_url": args.base_url, "api_key_env": args.api_key_env}
    models = {
        role: (given if args.model else {"name": f"{name}.{role}", "base_url": home.servers["relay"]})
        | {"price": price}
        for role in ("improver", "judge")
    }
    described = subprocess.run(["git", "describe", "--always", "--dirty"], capture_output=True, text=True)
    commit = described.stdout.strip()
    terms = searches.Terms(
        home, folder, args.workload, args.seed, models, args.budget, args.gepa_proposals, args.set
    )
    with ExitStack() as stack:
        for role in () if args.model else models:
            stack.enter_context(relay.open_queue(queues, f"{name}.{role}"))
        outcome = METHODS[args.method](terms)
    if not args.model:
        tokens = [relay.billed_tokens(queues, f"{name}.{role}") for role in models]
        billed = sum(price["input"] * sent + price["output"] * got for sent, got in tokens) / 1e6
        if abs(billed - outcome.usd) > 1e-6:
            outcome.notes.append(f"It counted ${outcome.usd:.4f}, and the relay billed ${billed:.4f}.")
    result = RunResult(name, args.workload, args.method, args.seed, args.model or "relay", commit, outcome)
    save(folder / "result.json", msgspec.to_builtins(result))
    print(
        f"{name}: ${outcome.usd:.2f}, {outcome.proposals} proposals, {outcome.trials} trials", *outcome.notes
    )


def score(home: Home, args: Namespace) -> None:
    """score the ended runs' picks on the fresh tasks"""
    for result in home.results(args.runs):
        scoring.Scores(home).measure_run(result, args.picks, args.at)


def table(home: Home, args: Namespace) -> None:
    """print the ended runs as Markdown, and write them to table.json"""
    rows = [scoring.Scores(home).row(result, args.at) for result in home.results(args.runs)]
    save(home.path / "table.json", rows)
    print(scoring.markdown(rows, args.at))


def everything(home: Home, args: Namespace) -> None:
    """build, serve, run every method on every workload given, score, and print the table"""

    def start(command: str, *words: object) -> subprocess.Popen:
        words = (sys.executable, "-m", "perf.live", command, "--home", home.path, *words)
        return subprocess.Popen(list(map(str, words)))

    if (home.path / "servers.json").exists():
        sys.exit(f"{home.path / 'servers.json'} says that servers are running. Stop them, or remove it.")
    workloads = build(home, args)
    options = ["--budget", args.budget, "--gepa-proposals", args.gepa_proposals, "--price", *args.price]
    options += [f"--set={override}" for override in args.set]
    if args.model or args.base_url:
        options += [
            f"--{k.replace('_', '-')}={vars(args)[k] or ''}" for k in ("model", "base_url", "api_key_env")
        ]
    server = start(
        "serve", *(f"--{key}={vars(args)[key]}" for key in ("server", "models", "relay", "threads"))
    )
    try:
        while not (home.path / "servers.json").exists():
            if server.poll() is not None:
                sys.exit(1)
            time.sleep(0.2)
        runs = [
            start("run", workload, method, "--seed", seed, *options)
            for workload, method, seed in product(workloads, METHODS, args.seeds)
            if not home.results([f"{workload}-{method}-{seed}"])
        ]
        failed = sum(each.wait() != 0 for each in runs)
        score(home, args)
        table(home, args)
    finally:
        server.terminate()
        server.wait()
    if failed:
        sys.exit(f"{failed} of the runs failed, and are not in the table.")


COMMANDS = {"all": everything, "build": build, "serve": serve, "run": run, "score": score, "table": table}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m perf.live", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    parsers = {name: commands.add_parser(name, help=command.__doc__) for name, command in COMMANDS.items()}

    def add(to: str, *flags: str, **options: object) -> None:
        for name in to.split():
            parsers[name].add_argument(*flags, **options)

    add(" ".join(COMMANDS), "--home", type=Path, default=Path("output/live"), help="the benchmark's folder")
    for name in WORKLOADS:
        add("all build", f"--{name}", type=Path, metavar="CLONE", help="its data's git folder")
    add("all serve", "--server", type=Path, required=True, help="llama.cpp's llama-server")
    add("all serve", "--models", type=Path, required=True, help="the folder of the GGUF files")
    add("all serve", "--relay", type=Path, default=Path("output/relay"), help="the relay's folder")
    add("all serve", "--threads", type=int, default=1, help="for each local model")
    add("run", "workload", choices=WORKLOADS)
    add("run", "method", choices=METHODS)
    add("run", "--seed", type=int, default=1)
    add("run", "--tag", help="ends the run's name, to tell it from an earlier one")
    add("all", "--seeds", type=int, nargs="+", default=[1, 2])
    add("all run", "--budget", type=float, default=1.0, help="dollars for race and see-all")
    add("all run", "--gepa-proposals", type=int, default=10)
    add("all run", "--set", action="append", default=[], metavar="KEY=VALUE", help="for race and see-all")
    add("all run", "--model", help="the improver's and the judge's, in place of the relay")
    add("all run", "--base-url", help="its chat-completions API")
    add("all run", "--api-key-env", default="OPENAI_API_KEY", help="the variable that holds its key")
    add("all run", "--price", type=float, nargs=2, default=[3, 15], help="per million tokens, in and out")
    add("score table", "runs", nargs="*", help="names or patterns; by default all")
    add("all score", "--picks", choices=scoring.DEPTHS, default="reach", help="each adds to the one before")
    add("all score table", "--at", type=float, nargs="+", default=[], metavar="USD", help="further marks")
    parsers["all"].set_defaults(runs=[])
    return parser


if __name__ == "__main__":
    arguments = make_parser().parse_args()
    try:
        COMMANDS[arguments.command](Home(arguments.home.resolve()), arguments)
    except (siftloop.SiftloopError, subprocess.CalledProcessError, OSError) as error:
        sys.exit(str(error))
