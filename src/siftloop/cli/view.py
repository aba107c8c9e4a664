import secrets
import socket
from argparse import ArgumentParser, Namespace
from contextlib import suppress

from siftloop.cli import options
from siftloop.cli.output import note, say
from siftloop.core.errors import InputError
from siftloop.store.folder import RunFolder

USUAL_PORT = 8437


def add_arguments(parser: ArgumentParser) -> None:
    options.add_runs(parser)
    parser.add_argument("--port", type=int, help=f"default: {USUAL_PORT}, or any free one if that is taken")


def execute(args: Namespace) -> int:
    from aiohttp import web

    from siftloop.report.server import make_app

    folders = [RunFolder(run) for run in args.runs]
    awaited = [folder for folder in folders if not _has_begun(folder)]
    # Other accounts on this machine can reach the port, but cannot guess this.
    token = secrets.token_urlsafe(16)
    with _listen(args.port) as listener:
        say(f"Live at http://127.0.0.1:{listener.getsockname()[1]}/{token}/ until Ctrl-C.")
        for folder in awaited:
            note(f"{folder.path} holds no run yet. The page waits for one to begin there.")
        web.run_app(make_app(folders, token), sock=listener, print=None, access_log=None, shutdown_timeout=1)
    return 0


def _has_begun(folder: RunFolder) -> bool:
    """Only a folder that a run could still take is waited for. Any other gets its error."""
    with suppress(InputError):
        folder.require_unused()
        return False
    folder.state()
    return True


def _listen(port: int | None) -> socket.socket:
    if port is not None and not 0 <= port <= 65535:
        raise InputError(f"There is no port {port}. Give --port a number up to 65535.")
    try:
        return socket.create_server(("127.0.0.1", USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from error
