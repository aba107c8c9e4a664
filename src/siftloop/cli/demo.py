from argparse import ArgumentParser, Namespace

from siftloop.cli import options

SCRIPTED = (
    "The model is a scripted stand-in on this machine, at a pretend price: nothing is billed, and the\n"
    "result says nothing about real models. The search, sandbox, gateway and grading are real.\n"
    "To run it live, add --set models.agent.name=MODEL.\n"
)
LIVE = "This is a live run, and spends at most {}. --set search.budget_usd=USD changes that.\n"
PRETEND = "\nFrom the scripted stand-in, in pretend dollars:"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_out(parser)
    options.add_set(parser)
    options.add_json(parser)


def execute(args: Namespace) -> int:
    from siftloop.api.search import run
    from siftloop.cli.output import note
    from siftloop.cli.progress import progress
    from siftloop.cli.summary import print_summary
    from siftloop.demo.configure import example_config, uses_stand_in
    from siftloop.report.words import money

    with example_config(args.set) as config:
        note(SCRIPTED if uses_stand_in(config) else LIVE.format(money(config.search.budget_usd or 0)))
        with progress() as watch:
            result = run(config, args.out, watch=watch)
    if uses_stand_in(config):
        note(PRETEND)
    return print_summary(result, as_json=args.json)
