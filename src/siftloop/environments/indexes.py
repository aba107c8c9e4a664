"""The user's package indexes and certificates, as an installer in a box gets them: with no credentials."""

import configparser
import netrc
import os
import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from yarl import URL

from siftloop.core.sandbox import Box, Mount

_SHOWN = "/package-settings"
_CERTIFICATES = (
    *("PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    *("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
)
_PLACES = re.compile(r"PIP_((EXTRA_)?INDEX_URL|FIND_LINKS|CONSTRAINT)|UV_(DEFAULT_INDEX|INDEX_URL)|GOPROXY")
_PLAIN = re.compile(r"PIP_(TRUSTED_HOST|NO_INDEX|RETRIES|(DEFAULT_)?TIMEOUT)|NPM_CONFIG_FETCH_RETRIES")
_PIP_FILES = (
    *("/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf"),
    "~/Library/Application Support/pip/pip.conf",
)


class Login(NamedTuple):
    origin: URL
    authorization: str


class Indexes:
    """An index that needs a login is renamed for the box, and the proxy logs in on its behalf."""

    def __init__(self, environ: Mapping[str, str] = os.environ) -> None:
        self.environ = environ
        self.hosts: list[str] = []
        self.logins: dict[str, Login] = {}
        """By the made-up host that stands for each."""
        self._files: set[Path] = set()
        settings, npm = _pip_settings(environ) | dict(environ), _npm_settings(environ)
        self.trusted = settings.get("PIP_TRUSTED_HOST", "").split()

        bundles = {name: Path(settings.get(name, "")).expanduser().resolve() for name in _CERTIFICATES}
        if "cafile" in npm:
            bundles["NODE_EXTRA_CA_CERTS"] = Path(npm["cafile"]).expanduser().resolve()
        self.certificates = {name: str(path) for name, path in bundles.items() if path.is_file()}

        self.env = {name: value for name, value in settings.items() if _PLAIN.fullmatch(name.upper())}
        for name in filter(_PLACES.fullmatch, settings):
            word = r"[^\s,|]+" if name == "GOPROXY" else r"\S+"
            self.env[name] = re.sub(word, lambda found: self._place(found[0]), settings[name])
        self.npmrc = "".join(
            f"{key}={self._place(value, _npm_login(value, npm))}\n"
            for key, value in npm.items()
            if re.fullmatch(r"(@[^:]+:)?registry", key)
        )
        if self.logins:
            self.env["PIP_TRUSTED_HOST"] = " ".join([*self.trusted, *self.logins])
            if "\nregistry=http://index-" in f"\n{self.npmrc}":
                self.npmrc += "replace-registry-host=always\n"
        self.env |= {name: self._place(path) for name, path in self.certificates.items()}

    @property
    def mounts(self) -> tuple[Mount, ...]:
        return tuple(Mount(path, f"{_SHOWN}{path}") for path in sorted(self._files))

    def for_agent(self, allows: Callable[[URL], bool]) -> tuple[tuple[Mount, ...], dict[str, str]]:
        """What an agent needs to install packages at work: certificates, and the indexes it may reach."""
        env = {name: self.env[name] for name in (*self.certificates, "PIP_TRUSTED_HOST") if name in self.env}
        registry = re.findall("^registry=(.*)", self.npmrc, re.MULTILINE)
        places = {name: self.env.get(name, "").split() for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL")}
        for name, words in (places | {"NPM_CONFIG_REGISTRY": registry}).items():
            if allowed := [word for word in words if word.startswith("http") and allows(URL(word))]:
                env[name] = " ".join(allowed)
        return tuple(mount for mount in self.mounts if str(mount.source) in self.certificates.values()), env

    def _place(self, text: str, authorization: str | None = None) -> str:
        """How the box spells an index, a folder of packages or a file of constraints."""
        if not re.match("https?://", text):
            path = Path(URL(text).path if text.startswith("file:") else text)
            if not (path.is_absolute() and path.exists()) or Path.home().is_relative_to(path):
                return text
            # The pages of a mirror on disk link to the folder beside them.
            beside = [path.with_name(name) for name in ("files", "packages")] if path.name == "simple" else []
            self._files |= {each for each in (path, *beside) if each.exists()}
            shown = Path(f"{_SHOWN}{path}")
            return shown.as_uri() if text.startswith("file:") else str(shown)
        url = URL(text)
        if not (authorization := authorization or self._basic_login(url)):
            self.hosts.append(f"{url.host_subcomponent}:{url.port}")
            return text
        self.logins[alias := f"index-{len(self.logins)}.invalid"] = Login(url.origin(), authorization)
        return f"http://{alias}{url.raw_path_qs}"

    def _basic_login(self, url: URL) -> str | None:
        user, password = url.user, url.password
        if user is None and password is None:
            with suppress(OSError, netrc.NetrcParseError):
                if known := netrc.netrc(self.environ.get("NETRC")).hosts.get(url.host or ""):
                    user, _, password = known
        if user is None and password is None:
            return None
        return "Basic " + b64encode(f"{user or ''}:{password or ''}".encode()).decode()


def respelled(env: Mapping[str, str], mounts: Iterable[Mount], box: Box) -> dict[str, str]:
    """`env` with the paths of the settings' files as `box` spells them."""
    shown = next((mount.target for mount in mounts if mount.target.startswith(_SHOWN)), _SHOWN)
    root = box.path(shown).removesuffix(shown)
    return {name: value.replace(_SHOWN, root + _SHOWN) for name, value in env.items()}


def _pip_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """pip's configuration files, as the variables that say the same."""
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    own = environ.get("PIP_CONFIG_FILE", "")
    for name in () if own == os.devnull else (*_PIP_FILES, own):
        with suppress(configparser.Error, UnicodeDecodeError):
            parser.read(Path(name).expanduser(), encoding="utf-8-sig")
    return {
        f"PIP_{key.upper().replace('-', '_')}": " ".join(value.split())
        for section in ("global", "install")
        if parser.has_section(section)
        for key, value in parser[section].items()
    }


def _npm_settings(environ: Mapping[str, str]) -> dict[str, str]:
    given = {
        name[11:].lower(): value for name, value in environ.items() if name.lower()[:11] == "npm_config_"
    }
    text = ""
    with suppress(OSError, UnicodeDecodeError):
        text = Path(given.get("userconfig", "~/.npmrc")).expanduser().read_text(encoding="utf-8-sig")
    text = re.sub(r"\$\{(\w+)\}", lambda found: environ.get(found[1], ""), text)
    return dict(re.findall(r"""^\s*([^\s;#=]+)\s*=[ \t]*["']?(.*?)["']?\s*$""", text, re.MULTILINE)) | given


def _npm_login(registry: str, settings: Mapping[str, str]) -> str | None:
    address = f"{registry.partition(':')[2].rstrip('/')}/"
    for key, value in settings.items():
        prefix, _, kind = key.rpartition(":")
        if kind in ("_authToken", "_auth") and prefix and address.startswith(f"{prefix.rstrip('/')}/"):
            return f"{'Basic' if kind == '_auth' else 'Bearer'} {value}"
    return None
