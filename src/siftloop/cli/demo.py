from argparse import ArgumentParser, Namespace

from siftloop.cli import options

SCRIPTED = (
    "The model is a scripted stand-in on this machine, at a pretend price: nothing is billed, and the result\n"
    "says nothing about real models. The search, sandbox, gateway and grading are real."
)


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

    with example_config(args.set) as config:
        if uses_stand_in(config):
            note(f"{SCRIPTED}\nTo run it live, add --set models.agent.name=MODEL.\n")
        with progress() as watch:
            result = run(config, args.out, watch=watch)
    if uses_stand_in(config):
        note("\nFrom the scripted stand-in, in pretend dollars:")
    return print_summary(result, as_json=args.json)
