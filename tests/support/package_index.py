"""A package index on loopback, with small wheels that are made on the spot."""

import base64
import io
import os
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def wheel(name, version, code, script=None):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": code,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{script} = {name}:main\n" if script else "",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in files)
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as packed:
        for path, text in files.items():
            packed.writestr(path, text)
    return f"{name}-{version}-py3-none-any.whl", archive.getvalue()


class Index(ThreadingHTTPServer):
    def __init__(self, wheels, login, tls):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.wheels, self.login = dict(wheels), login
        self.host = f"127.0.0.1:{self.server_port}"
        self.scheme = "https" if tls else "http"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.paths = []
        self.status = 200

    @property
    def env(self):
        """Makes this the user's only index."""
        login = f"{self.login}@" if self.login else ""
        return {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_FIND_LINKS": "",
            "PIP_INDEX_URL": f"{self.scheme}://{login}{self.host}/simple",
            "PIP_RETRIES": "0",
        }

    @property
    def downloads(self):
        return [path.rpartition("/")[2] for path in self.paths if path.endswith(".whl")]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index, name = self.server, self.path.strip("/").rpartition("/")[2]
        index.paths.append(self.path)
        links = (
            f'<a href="{index.scheme}://{index.host}/{w}">{w}</a>'
            for w in index.wheels
            if w.startswith(f"{name}-")
        )
        body = index.wheels.get(name) or "".join(links).encode()
        expected = index.login and f"Basic {base64.b64encode(index.login.encode()).decode()}"
        self.send_response(
            401 if self.headers["Authorization"] != expected else index.status if body else 404
        )
        self.send_header("Content-Type", "application/zip" if name in index.wheels else "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serve_index(*wheels, login=None, tls=None):
    with Index(wheels, login, tls) as index:
        threading.Thread(target=index.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield index
        finally:
            index.shutdown()
