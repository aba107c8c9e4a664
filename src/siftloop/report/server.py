"""The page, live on loopback. It only reads, and no request ever names a file."""

import re
import secrets
from collections.abc import Sequence

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from siftloop.api.status import read_run
from siftloop.core.errors import SiftloopError
from siftloop.core.state import RunState
from siftloop.report.digest import Digests, TrialCache
from siftloop.report.page import figures_json, live_page, policy
from siftloop.report.texts import find_text, script_json
from siftloop.report.trials import trials_containing
from siftloop.store.folder import RunFolder

# Any port, since a tunnel may change it. Another name means that some site has pointed itself at loopback.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)


class _WatchedRun:
    """A folder, in which one run may take the place of another."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.identity = ""
        self._state: RunState | None = None
        self._trials: TrialCache = {}

    def version(self) -> str:
        run = read_run(self.folder)
        if (state := self.folder.state()) is not self._state:
            self._state, self.identity, self._trials = state, secrets.token_hex(8), {}
        return f"{self.identity}:{run.state}:{self.folder.events_read}"

    def text(self, key: str, words: str) -> object:
        state = self.folder.state()
        kind, _, name = key.partition("/")
        if kind not in ("failures", "find") or name not in state.search.by_id:
            return find_text(self.folder, key)
        with self.folder.reading() as journal:
            if kind == "find":
                return trials_containing(journal, state, name, words)
            return Digests(journal, state, self._trials).of(name)


def make_app(folders: Sequence[RunFolder], token: str) -> web.Application:
    """All of it lies under `/TOKEN/`."""
    runs = [_WatchedRun(folder) for folder in folders]

    def figures_after(known: str | None) -> bytes | None:
        try:
            if (version := " ".join(run.version() for run in runs)) == known:
                return None
            return figures_json(folders, version=version, identities=[run.identity for run in runs])
        except SiftloopError as error:
            # The run has not begun, or is being replaced.
            return script_json({"runs": [], "waiting": str(error).encode(errors="replace").decode()})

    async def page(_: web.Request) -> web.Response:
        return web.Response(
            body=live_page(figures_after(None) or b""), content_type="text/html", charset="utf-8"
        )

    async def to_page(_: web.Request) -> web.Response:
        raise web.HTTPFound(f"/{token}/")

    async def figures(request: web.Request) -> web.Response:
        body = figures_after(request.query.get("after"))
        return web.Response(body=body, content_type="application/json") if body else web.Response(status=204)

    async def text(request: web.Request) -> web.Response:
        number, key = int(request.match_info["run"]), request.match_info["key"]
        found = runs[number].text(key, request.query.get("words", "")) if number < len(runs) else None
        if found is None:
            raise web.HTTPNotFound
        return web.Response(body=script_json(found), content_type="application/json")

    app = web.Application(middlewares=[_guard(token)])
    app.router.add_get(f"/{token}", to_page)
    app.router.add_get(f"/{token}/", page)
    app.router.add_get(f"/{token}/figures", figures)
    app.router.add_get(f"/{token}/texts/{{run:[0-9]{{1,4}}}}/{{key:.+}}", text)
    return app


def _guard(token: str) -> Middleware:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not _LOOPBACK.fullmatch(request.headers.get("Host", "")):
            raise web.HTTPForbidden(text="Open this page as 127.0.0.1 or localhost.")
        given = request.path[1:].partition("/")[0]
        if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
            raise web.HTTPForbidden(text="Open the whole address that siftloop view printed when it started.")
        try:
            response = await handler(request)
        except SiftloopError as error:
            response = web.Response(status=503, text=str(error).encode(errors="replace").decode())
        response.headers.update(
            {
                "Content-Security-Policy": f"{policy(live=True)}; frame-ancestors 'none'",
                "Cross-Origin-Resource-Policy": "same-origin",
                "Referrer-Policy": "no-referrer",
                "X-Content-Type-Options": "nosniff",
                "Cache-Control": "no-store",
            }
        )
        return response

    return guard
