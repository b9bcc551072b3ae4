"""A company's proxy, as the usual variables of the caller's environment describe it."""

from collections.abc import Mapping

from nacre._hints import NamedTuple
from nacre._policy.model import Origin, PolicyError, Problem


class CompanyProxy(NamedTuple):
    host: str
    port: int
    encrypted: bool
    login: bytes  # `user:password`, or empty
    bypass: tuple[str, ...]

    def __repr__(self) -> str:
        return f"the proxy {self.host}:{self.port}"

    def bypasses(self, host: str, port: int) -> bool:
        return any(_covers(entry, host, port) for entry in self.bypass)


def find_proxy(environ: Mapping[str, str]) -> CompanyProxy | None:
    name = next((name for name in ("https_proxy", "HTTPS_PROXY") if environ.get(name)), None)
    if name is None:
        return None
    from urllib.parse import unquote_to_bytes, urlsplit

    text = environ[name].strip()
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        port = url.port
    except ValueError:
        url, port = urlsplit(""), None
    # The value is not quoted back, as it may hold a password.
    if (
        not (url.hostname and url.hostname.isascii())
        or url.path.strip("/")
        or url.query
        or url.fragment
    ):
        fix = "write http://USER:PASSWORD@HOST:PORT, with any / ? # in the password percent-encoded"
        raise PolicyError(Problem(Origin(name), "", "this is not a proxy's URL", fix))
    if url.scheme not in ("http", "https"):
        message = "only http:// and https:// proxies work; other kinds are not supported"
        raise PolicyError(Problem(Origin(name), "", message, "unset it to connect directly"))
    encrypted = url.scheme == "https"
    login = unquote_to_bytes(f"{url.username}:{url.password or ''}") if url.username else b""
    bypass = (environ.get("no_proxy") or environ.get("NO_PROXY", "")).lower().replace(",", " ")
    port = port or (443 if encrypted else 80)
    return CompanyProxy(url.hostname, port, encrypted, login, tuple(bypass.split()))


def _covers(entry: str, host: str, port: int) -> bool:
    """`*`, a domain with all below it, an address or a range; each but the last with a port."""
    from ipaddress import ip_address, ip_network

    if entry.count(":") == 1 or "]:" in entry:
        entry, _, named_port = entry.rpartition(":")
        if named_port != str(port):
            return False
    try:
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        domain = entry.lstrip("*.").rstrip(".")
        return entry == "*" or f".{host}".endswith(f".{domain}")
