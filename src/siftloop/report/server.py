"""The page, live on loopback. It only reads, and no request ever names a file."""

import re
import uuid
from collections.abc import Sequence

from aiohttp import web
from aiohttp.typedefs import Handler

from siftloop.api.status import read_run
from siftloop.core.errors import SiftloopError
from siftloop.report.page import figures_json, live_page, policy
from siftloop.report.texts import find_text, script_json
from siftloop.store.folder import RunFolder

# Any port, since a tunnel may change it. Another name means that some site has pointed itself at loopback.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)


def make_app(folders: Sequence[RunFolder]) -> web.Application:
    this_server = uuid.uuid4().hex

    def version() -> str:
        runs = (read_run(folder) for folder in folders)
        return " ".join([this_server, *(f"{run.state}:{run.seconds}:{run.budget_usd}" for run in runs)])

    async def page(_: web.Request) -> web.Response:
        return web.Response(body=live_page(folders), content_type="text/html", charset="utf-8")

    async def figures(request: web.Request) -> web.Response:
        if request.query.get("after") == (now := version()):
            return web.Response(status=204)
        return web.Response(
            body=figures_json(folders), content_type="application/json", headers={"Version": now}
        )

    async def text(request: web.Request) -> web.Response:
        number = int(request.match_info["run"])
        sections = find_text(folders[number], request.match_info["key"]) if number < len(folders) else None
        if sections is None:
            raise web.HTTPNotFound
        return web.Response(body=script_json(sections), content_type="application/json")

    app = web.Application(middlewares=[_guard])
    app.router.add_get("/", page)
    app.router.add_get("/figures", figures)
    app.router.add_get("/texts/{run:[0-9]{1,4}}/{key:.+}", text)
    return app


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not _LOOPBACK.fullmatch(request.headers.get("Host", "")):
        raise web.HTTPForbidden(text="Open this page as 127.0.0.1 or localhost.")
    try:
        response = await handler(request)
    except SiftloopError as error:
        response = web.Response(status=503, text=str(error).encode(errors="replace").decode())
    response.headers.update(
        {
            "Content-Security-Policy": f"{policy(live=True)}; frame-ancestors 'none'",
            "Cross-Origin-Resource-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        }
    )
    return response
