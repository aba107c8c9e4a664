"""What a task's Python scripts reveal without being run. A task folder declares none of it."""

import ast
import re
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from siftloop.core.errors import InputError
from siftloop.core.text_file import read_text
from siftloop.sia.benchmark.metrics import is_row_list, is_share, row_fields
from siftloop.sia.benchmark.samples import is_id_key

MOST_SCRIPT_MB = 2
PACKAGES = {
    "anthropic": "anthropic",
    "claude_agent_sdk": "claude-agent-sdk",
    "dotenv": "python-dotenv",
    "google.genai": "google-genai",
    "httpx": "httpx",
    "numpy": "numpy",
    "openai": "openai",
    "pandas": "pandas",
    "pydantic": "pydantic",
    "requests": "requests",
    "scipy": "scipy",
    "sklearn": "scikit-learn",
    "tqdm": "tqdm",
}
"""By import name, what SIA's own environment holds, and its scripts therefore use without declaring it."""

_MODEL_CLIENTS = {"anthropic", "claude_agent_sdk", "google.genai", "litellm", "ollama", "openai"}
_HTTP_CLIENTS = {"aiohttp", "http.client", "httpx", "requests", "urllib.request"}
_CODE_LOADERS = {"importlib", "imp", "runpy", "subprocess", "ctypes", "cffi", "pytest", "unittest", "doctest"}
_CODE_LOADERS |= {"joblib", "pickle", "cloudpickle", "dill", "shelve", "marshal", "nbconvert", "pexpect"}
_CODE_CALLS = re.compile(
    r"exec|eval|__import__|(os\.)?(system|popen|(exec|spawn)[lv]p?e?|posix_spawnp?)|torch\.(jit\.)?load"
    r"|(.*\.)?(read_pickle|load_model|unsafe_load|addsitedir|create_subprocess_\w+)"
)
_GATEWAY_KEYS = {"OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AZURE_OPENAI_API_KEY", "AZURE_API_KEY"}


class Script:
    def __init__(self, source: str) -> None:
        with warnings.catch_warnings(action="ignore"):
            self._nodes = list(ast.walk(ast.parse(source)))

    @classmethod
    def read(cls, path: Path) -> "Script":
        try:
            return cls(read_text(path, MOST_SCRIPT_MB))
        except (SyntaxError, RecursionError) as error:
            raise InputError(f"{path.name} is not valid Python: {error}. Correct it.") from None

    @cached_property
    def strings(self) -> set[str]:
        """Its string literals, less docstrings."""
        docs = {id(node.value) for node in self._nodes if isinstance(node, ast.Expr)}
        return {text for node in self._nodes if id(node) not in docs and (text := _text(node))}

    @cached_property
    def names(self) -> set[str]:
        return {node.attr for node in self._nodes if isinstance(node, ast.Attribute)} | {
            node.id for node in self._nodes if isinstance(node, ast.Name)
        }

    @cached_property
    def path_parts(self) -> set[str]:
        return {part for text in self.strings for part in text.split("/")}

    @cached_property
    def imports(self) -> set[str]:
        """Each imported module, and each package above it."""
        full: list[str] = []
        for node in self._nodes:
            if isinstance(node, ast.Import):
                full += (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                full += (f"{node.module}.{alias.name}" for alias in node.names)
        return {name.rsplit(".", cut)[0] for name in full for cut in range(name.count(".") + 1)}

    @property
    def packages(self) -> list[str]:
        return sorted(package for module, package in PACKAGES.items() if module in self.imports)

    @cached_property
    def summary_keys(self) -> set[str]:
        """The keys that it writes into dictionaries, other than a sample's own."""
        return {key for node in self._nodes if not _is_row(node) for key, _ in _entries(node) if key}

    def values_of(self, key: str) -> list[object]:
        entries = (entry for node in self._nodes for entry in _entries(node))
        return [value.value for name, value in entries if name == key and isinstance(value, ast.Constant)]

    def lists_samples(self, metric: str) -> bool:
        """Whether it writes a list of rows that each have an id and their part of the metric."""
        fields = {key for node in self._nodes if _is_row(node) for key, _ in _entries(node)}
        if fields and is_share(metric):
            # A verdict is often added to its row afterwards.
            stores = (node for node in self._nodes if isinstance(node, ast.Subscript))
            fields |= {key for node in stores for key, _ in _entries(node)} - {metric}
        return any(map(is_row_list, self.summary_keys)) and not fields.isdisjoint(row_fields(metric))

    @property
    def runs_code(self) -> str | None:
        """The import or call with which it could run a submission."""
        found = sorted(self.imports & _CODE_LOADERS)
        for call in (node for node in self._nodes if isinstance(node, ast.Call)):
            name, text = ast.unparse(call.func), ast.unparse(call)
            widens_imports = name.startswith("sys.path.") and "__file__" not in text
            if _CODE_CALLS.fullmatch(name) or widens_imports or "allow_pickle=True" in text:
                found.append(name)
        return found[0] if found else None

    @property
    def calls_a_model(self) -> bool:
        return bool(self.imports & _MODEL_CLIENTS or self.strings & _GATEWAY_KEYS or self.provider_tie)

    @property
    def provider_tie(self) -> str | None:
        """The address, client or key that keeps it from using the gateway."""
        if "google.genai" in self.imports or "google.generativeai" in self.imports:
            return "Google's Gemini API"
        if any(text.endswith(("_BASE_URL", "_API_BASE")) for text in self.strings) and (
            self.strings & _GATEWAY_KEYS
        ):
            return None
        if self.imports & (_MODEL_CLIENTS | _HTTP_CLIENTS):
            for text in sorted(self.strings):
                if address := re.fullmatch(r"https?://([^/\s]+)\S*", text):
                    return address[1]
        keys = (text for text in self.strings - _GATEWAY_KEYS if re.fullmatch(r"[A-Z_]+_API_KEY", text))
        return next((f"the provider of {key}" for key in sorted(keys)), None)


def _entries(node: ast.AST) -> Iterator[tuple[str, ast.AST | None]]:
    if isinstance(node, ast.Dict):
        yield from ((_text(key), value) for key, value in zip(node.keys, node.values, strict=True))
    elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
        yield _text(node.slice), None
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "dict":
        yield from ((word.arg or "", word.value) for word in node.keywords)


def _is_row(node: ast.AST) -> bool:
    keys = [key for key, _ in _entries(node)]
    return any(map(is_id_key, keys)) and not any(map(is_row_list, keys))


def _text(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
