"""One endpoint for the local models, which answers a repeated request at temperature 0 from SQLite."""

import asyncio
import hashlib
import json
import sqlite3
from collections.abc import Mapping
from pathlib import Path
from weakref import WeakValueDictionary

from aiohttp import ClientSession, web


class Memo:
    def __init__(self, file: Path, client: ClientSession, servers: Mapping[str, str]) -> None:
        """`servers` has each model's address."""
        self._client, self._servers = client, servers
        self._asking: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()
        self._db = sqlite3.connect(file, isolation_level=None)
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, model TEXT, type TEXT, body BLOB)"
        )

    def app(self) -> web.Application:
        app = web.Application(client_max_size=16 << 20)
        app.router.add_post("/v1/{route:.+}", self._answer)
        return app

    async def _answer(self, request: web.Request) -> web.Response:
        body = await request.json()
        if body.get("model") not in self._servers:
            return web.json_response({"error": {"message": "That model is not served."}}, status=404)
        if body.get("temperature") != 0:
            return await self._ask(request.path, body)
        key = hashlib.sha256(json.dumps([request.path, body], sort_keys=True).encode()).digest()
        async with self._asking.setdefault(key, asyncio.Lock()):
            for kind, data in self._db.execute("SELECT type, body FROM replies WHERE key = ?", (key,)):
                return web.Response(body=data, content_type=kind)
            response = await self._ask(request.path, body)
            if response.status == 200:
                row = (key, body["model"], response.content_type, response.body)
                self._db.execute("INSERT INTO replies VALUES (?, ?, ?, ?)", row)
            return response

    async def _ask(self, path: str, body: dict) -> web.Response:
        async with self._client.post(self._servers[body["model"]] + path, json=body) as reply:
            return web.Response(status=reply.status, body=await reply.read(), content_type=reply.content_type)
