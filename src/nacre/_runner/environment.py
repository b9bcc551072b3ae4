"""The variables inside: a short allow-list, Nacre's own, placeholders, and `--env`."""

import re
from collections.abc import Mapping, Sequence

from nacre._drivers.spec import RUNTIME_FOLDER, USER_NAME
from nacre._images.image import Image
from nacre._policy.model import Origin, PolicyError, Problem
from nacre._providers.keys import (
    SHORTEST_REAL_SECRET,
    Key,
    placeholder_variables,
    with_placeholders,
)
from nacre._providers.profile import Profile
from nacre._supervisor.trust import BUNDLE
from nacre._workspace import gitconfig

_PASSED_TO_IMAGES = ("TERM", "COLORTERM", "NO_COLOR", "TZ")  # the others name the host's files
_PASSED = (
    *_PASSED_TO_IMAGES,
    *("PATH", "SHELL", "EDITOR", "VISUAL", "PAGER", "LANG", "LANGUAGE"),  # and LC_*
    *("PYENV_ROOT", "PYENV_VERSION", "RUSTUP_HOME", "UV_PYTHON_INSTALL_DIR", "JAVA_HOME"),
)
_PROXIES = {  # an image's would lead where the sandbox cannot go
    *(f"{kind}_proxy" for kind in ("http", "https", "ftp", "grpc", "all", "no")),
    *(f"npm_config_{name}" for name in ("proxy", "http_proxy", "https_proxy", "noproxy")),
    *("pip_proxy", "yarn_http_proxy", "yarn_https_proxy", "cargo_http_proxy"),
}
_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
_IMAGES_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_NAME_THE_BUNDLE = (
    "SSL_CERT_FILE",  # OpenSSL, Python, Go, uv
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",  # pip too
    "NODE_EXTRA_CA_CERTS",
    "DENO_CERT",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)


def inner_environment(
    outer: Mapping[str, str],
    home: str,
    cwd: str,
    keys: Sequence[Key],
    has_network: bool,
    image: Image | None = None,
    user: str = USER_NAME,
) -> dict[str, str]:
    if image:
        env = {"PATH": _IMAGES_PATH}
        env |= {name: text for name, text in image.env.items() if name.lower() not in _PROXIES}
        env |= {name: outer[name] for name in _PASSED_TO_IMAGES if name in outer}
    else:
        env = {"PATH": _DEFAULT_PATH}
        env |= {name: outer[name] for name in outer if name in _PASSED or name.startswith("LC_")}
    env = {name: with_placeholders(value, keys) for name, value in env.items()}
    env |= {"HOME": home, "PWD": cwd, "USER": user, "LOGNAME": user}
    env["GIT_CONFIG_SYSTEM"] = f"{RUNTIME_FOLDER}/{gitconfig.CONFIG}"
    if has_network:
        env |= dict.fromkeys(_NAME_THE_BUNDLE, f"{RUNTIME_FOLDER}/{BUNDLE}")
    return env | placeholder_variables(keys)


def requested_variables(
    flags: Sequence[str], outer: Mapping[str, str], attached: Sequence[Profile]
) -> dict[str, str]:
    """`--env NAME=VALUE`, or `--env NAME` for the caller's value. Never a provider's secret."""
    if not flags:
        return {}
    from nacre._providers.catalog import builtin_ids, find_profile

    built_in = (find_profile(name)[0] for name in builtin_ids())
    suppliers = _suppliers([*attached, *sorted(built_in, key=lambda p: p.category == "agent")])
    taken = _suppliers(attached)
    variables = {}
    for flag in flags:
        name, has_value, value = flag.partition("=")
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise _refuse("", "that is not a variable's name", "write NAME or NAME=VALUE")
        if name in taken:
            fix = "leave the flag out: the variable holds a placeholder inside, which works there"
            raise _refuse(name, f"{name} is a secret of provider {taken[name]}", fix)
        if not has_value and name not in outer:
            raise _refuse(name, f"{name} is not set", f"export it, or write --env {name}=VALUE")
        value = value if has_value else outer[name]
        for secret, provider in suppliers.items():
            if outer.get(secret) and _reveals(value, outer[secret], same_name=name == secret):
                fix = f"use --provider {provider}, which keeps the secret outside"
                raise _refuse(name, f"this would give the agent the secret in {secret}", fix)
        variables[name] = value
    return variables


def _suppliers(profiles: Sequence[Profile]) -> dict[str, str]:
    """Each secret's variable, with the first provider that reads it."""
    return {
        name: profile.id
        for profile in reversed(profiles)
        for credential in profile.credentials
        for name in credential.env_vars
    }


def _reveals(value: str, secret: str, same_name: bool) -> bool:
    return secret in value and (same_name or len(secret) >= SHORTEST_REAL_SECRET)


def _refuse(name: str, message: str, fix: str) -> PolicyError:
    return PolicyError(Problem(Origin(f"--env {name}".strip()), "", message, fix))
