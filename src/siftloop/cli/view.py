import socket
from argparse import ArgumentParser, Namespace

from siftloop.cli.report import add_runs

USUAL_PORT = 8437


def add_arguments(parser: ArgumentParser) -> None:
    add_runs(parser)
    parser.add_argument("--port", type=int, help=f"default: {USUAL_PORT}, or any free one if that is taken")


def execute(args: Namespace) -> int:
    from aiohttp import web

    from siftloop.report.server import make_app
    from siftloop.store.folder import RunFolder

    folders = [RunFolder(run) for run in args.runs]
    for folder in folders:
        folder.state()
    with _listen(args.port) as listener:
        print(f"Live at http://127.0.0.1:{listener.getsockname()[1]}/ until Ctrl-C.", flush=True)
        web.run_app(make_app(folders), sock=listener, print=None, access_log=None, shutdown_timeout=1)
    return 0


def _listen(port: int | None) -> socket.socket:
    from siftloop.core.errors import InputError

    if port is not None and not 0 <= port <= 65535:
        raise InputError(f"There is no port {port}. Give --port a number up to 65535.")
    try:
        return socket.create_server(("127.0.0.1", USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from error
