"""A real llama.cpp server with SmolLM2-135M-Instruct on loopback. `.ci/parts/llama` installs both."""

import os
import re
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
HOME = Path(os.environ.get("SIFTLOOP_LLAMA") or _CACHE / "siftloop-tests" / "llama")
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Llama:
    """A context manager, with `model` as on the scripted `Provider`."""

    def __init__(self, context=8192):
        self.context = context

    def model(self, name="smollm2", api="openai", **settings):
        """A `[models.*]` table that points here. Replies are kept short, since this model rambles."""
        base_url = f"{self.root}/v1" if api == "openai" else self.root
        usual = {"price": {"input": 1.0, "output": 4.0}, "max_output_tokens": 64}
        return {"name": name, "api": api, "base_url": base_url, **usual, **settings}

    def tokens(self):
        """The server's own totals so far: prompt tokens that were not cached, and tokens written."""
        metrics = self._get("/metrics")
        return tuple(
            round(float(re.search(rf"^llamacpp:{name}_total (\S+)", metrics, re.MULTILINE)[1]))
            for name in ("prompt_tokens", "tokens_predicted")
        )

    def __enter__(self):
        assert (HOME / "smollm2.gguf").exists(), "Run .ci/parts/llama first."
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.root = f"http://127.0.0.1:{port}"
        options = (
            f"--host 127.0.0.1 --port {port} --ctx-size {self.context} --parallel 1 --threads 1 --metrics"
        )
        command = [HOME / "server/bin/llama-server", "--model", HOME / "smollm2.gguf", *options.split()]
        with tempfile.TemporaryFile() as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
            deadline = time.monotonic() + 120
            while self._process.poll() is None and time.monotonic() < deadline:
                with suppress(OSError):
                    self._get("/health")
                    return self
                time.sleep(0.1)
            self.__exit__()
            log.seek(0)
            raise AssertionError(
                f"llama-server did not start:\n{log.read()[-2000:].decode(errors='replace')}"
            )

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def _get(self, path):
        with _DIRECT.open(self.root + path, timeout=60) as reply:
            return reply.read().decode()
