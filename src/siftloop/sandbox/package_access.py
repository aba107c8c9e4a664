"""What an installer in a box needs to reach the user's package indexes. Never give it to an agent."""

import configparser
import os
import re
from contextlib import suppress
from pathlib import Path

from siftloop.core.sandbox import Mount

_CERTIFICATES = ("PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_SETTINGS = re.compile(
    r"PIP_(EXTRA_)?INDEX_URL|PIP_TRUSTED_HOST|NPM_CONFIG_REGISTRY|GOPROXY|(HTTPS?|NO)_PROXY"
)
_PIP_FILES = ("/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf")


def package_access() -> tuple[list[Mount], dict[str, str]]:
    """Mounts and variables for the user's indexes, proxies and certificates."""
    settings = _pip_settings() | dict(os.environ)
    env = {name: value for name, value in settings.items() if _SETTINGS.fullmatch(name.upper())}
    files = {name: Path(settings.get(name, "")).resolve() for name in _CERTIFICATES}
    certificates = {name: str(path) for name, path in files.items() if path.is_file()}
    return [Mount(Path(path), path) for path in sorted(set(certificates.values()))], env | certificates


def _pip_settings() -> dict[str, str]:
    """pip's configuration files, as the variables that say the same."""
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    for name in (*_PIP_FILES, os.environ.get("PIP_CONFIG_FILE", "")):
        with suppress(configparser.Error, UnicodeDecodeError):
            parser.read(Path(name).expanduser(), encoding="utf-8-sig")
    return {
        f"PIP_{key.upper().replace('-', '_')}": " ".join(value.split())
        for section in ("global", "install")
        if parser.has_section(section)
        for key, value in parser[section].items()
    }
