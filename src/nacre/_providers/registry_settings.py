"""What the user's own pip and npm would use, outside any project. No file of an agent's counts."""

import glob
import os
import re
import sys
from urllib.parse import urlsplit

from nacre._providers.attachment import Host

MAX_SETTINGS_BYTES = 2**20
_NPM_SECONDS = 30


class SettingsError(Exception):
    pass


def pip_settings(host: Host) -> dict[str, str]:
    """Later sources win, as in pip: the system, the user, a named file, the environment."""
    import configparser

    environ = host.environ
    system = (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    files = [*(f"{folder}/pip/pip.conf" for folder in system), "/etc/pip.conf"]
    named = environ.get("PIP_CONFIG_FILE", "")
    if not os.path.exists(named):
        user = environ.get("XDG_CONFIG_HOME") or f"{host.home}/.config"
        files += [f"{host.home}/.pip/pip.conf", f"{user}/pip/pip.conf"]
    parser = configparser.RawConfigParser()
    for path in [] if named == os.devnull else [*files, named]:
        try:
            parser.read_string(_read(path, host))
        except configparser.Error:  # its message would quote a line, which may hold a password
            raise SettingsError(f"{path} is not a valid pip configuration file") from None
    found = [
        pair for name in ("global", "install") if name in parser for pair in parser.items(name)
    ]
    found += [(name[4:], value) for name, value in environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-").lstrip("-"): value for name, value in found if value}


def pip_default(host: Host) -> tuple[str, str]:
    """The default index of an installed pip and its file host, or nothing.

    pip is read and not run: an editable install can put the work folder on its module path.
    """
    prefixes = [os.path.dirname(folder) for folder in _search_path(host)]
    for prefix in (*prefixes, sys.prefix, sys.base_prefix):
        pattern = f"{glob.escape(prefix)}/lib/python3*/*-packages/pip/_internal/models/index.py"
        for path in sorted(glob.glob(pattern)):
            stated = r'(?m)^PyPI = \w+\(\s*"([^"]+?)/?",\s*file_storage_domain="([^"]+)"'
            if found := re.search(stated, _read(path, host)):
                return f"{found[1]}/simple", found[2]
    return "", ""


def npm_settings(host: Host) -> dict[str, str]:
    """The user's `.npmrc`, and over it the environment."""
    variables = {
        name[11:] if name[11:].startswith("//") else name[11:].lower(): value
        for name, value in host.environ.items()
        if name.lower().startswith("npm_config_") and value
    }

    def expand(text: str) -> str:
        return re.sub(r"\$\{([^${}?]+)\??\}", lambda name: host.environ.get(name[1], ""), text)

    text = _read(variables.get("userconfig") or f"{host.home}/.npmrc", host)
    line = r"""(?m)^[ \t]*([^;#=\s]+)[ \t]*=[ \t]*(?:"(.*)"|'(.*)'|([^;#\n]*))"""
    pairs = re.findall(line, text)
    return {expand(name): expand("".join(value).strip()) for name, *value in pairs} | variables


def npm_default(host: Host) -> str:
    """What the installed npm says in `/`, outside any project: a global setting, or its own."""
    import shutil
    import subprocess

    search_path = ":".join(_search_path(host))
    npm = shutil.which("npm", path=search_path)
    if npm is None or not host.trusted(npm):
        return ""
    # Its user file has been read already. Unless told, it looks for updates and writes a log.
    quiet = ("--userconfig=/dev/null", "--update-notifier=false", "--logs-max=0")
    try:
        return subprocess.run(
            [npm, "config", "get", "registry", *quiet],
            cwd="/",
            env={"PATH": search_path, "HOME": host.home},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_NPM_SECONDS,
            check=True,
        ).stdout.strip()
    except (OSError, ValueError, subprocess.SubprocessError):
        raise SettingsError(f"`{npm} config get registry` failed") from None


def npm_login(settings: dict[str, str], url: str) -> tuple[str, str]:
    """The auth style and secret for a registry: those set for the longest start of its URL."""
    import base64

    parts = urlsplit(url)
    place = f"//{parts.netloc}{parts.path}".rstrip("/")
    while place != "/":
        for prefix in (f"{place}/:", f"{place}:"):
            token, pair, user, password = (
                settings.get(prefix + name)
                for name in ("_authToken", "_auth", "username", "_password")
            )
            try:
                if token:
                    return "bearer", token
                if pair:
                    return "basic", base64.b64decode(pair).decode()
                if user and password:
                    return "basic", f"{user}:{base64.b64decode(password).decode()}"
            except ValueError:
                raise SettingsError(f"npm's password for {parts.hostname} is not base64") from None
        place = place.rpartition("/")[0]
    return "", ""


def _search_path(host: Host) -> list[str]:
    folders = host.environ.get("PATH", os.defpath).split(":")
    return [os.path.normpath(f) for f in folders if os.path.isabs(f) and host.trusted(f)]


def _read(path: str, host: Host) -> str:
    if not (os.path.isabs(path) and os.path.isfile(path) and host.trusted(path)):
        return ""
    try:
        if os.path.getsize(path) > MAX_SETTINGS_BYTES:
            raise SettingsError(f"{path} is larger than 1 MiB")
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read()
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
