"""A real OpenID provider in the lab, and a gateway that trusts it.

    with closing(Provider(lab)) as provider, closing(TeamGateway(lab, folder, provider)) as team:
        with team.connect(provider.token("alice", roles=[USER])) as alice:
            alice.rpc.GetCurrentUser(pb.GetCurrentUserRequest())

Its clients are `openshell-cli` (public), and `robot` and `nacre-console` (with SECRET). Its login
page takes any name and password. It rotates refresh tokens, and insists on PKCE.
"""

import contextlib
import itertools
import json
import re
import subprocess
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from html import unescape
from pathlib import Path
from typing import Any

import httpx
import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from nacre._sdk.connection import Connection
from tests.lab.gateway import GatewayUser
from tests.lab.network import Lab
from tests.lab.tools import missing, need

ADMIN, USER = "openshell-admin", "openshell-user"
SECRET = "made-up-client-secret"
SCOPES = [
    f"{kind}:{verb}"
    for kind in ("sandbox", "provider", "config", "workspace")
    for verb in ("read", "write")
] + ["openshell:all"]

_INSTALLED = Path(__file__).parents[2] / ".oidc"
_numbers = itertools.count(1)


class Provider:
    def __init__(self, lab: Lab) -> None:
        if not (_INSTALLED / "installed").exists():
            missing("oidc-provider")
        self._lab, number = lab, next(_numbers)
        name, self.gateway_host = f"id{number}.example.org", f"nacre{number}.example.org"
        self.issuer = f"https://{name}"
        self.console_url = f"https://{self.gateway_host}:8443"
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [need("node"), Path(__file__).with_name("oidc_provider") / "provider.mjs", _INSTALLED],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env={},
        )
        self.set(
            issuer=self.issuer,
            address=lab.host(name),
            port=443,
            pem=lab.ca.issue_cert(name).private_key_and_cert_chain_pem.bytes().decode(),
            audience="openshell-cli",
            scopes=SCOPES,
            secret=SECRET,
            consoles=[f"{self.console_url}/"],
            seconds=3600,
            refresh=True,
        )
        self.rotate()
        self._order("up")

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._log.close()

    def set(self, **settings: Any) -> None:
        """`seconds` that an access token lasts; whether a `refresh` token comes with it."""
        self._order("set", **settings)

    def account(self, subject: str, roles: Iterable[str] = (), **claims: Any) -> None:
        """What the tokens of a person, or of the client `robot`, say from now on."""
        self._order("account", subject=subject, claims=_claims(roles, claims))

    def token(
        self,
        subject: str,
        roles: Iterable[str] = (),
        scopes: Iterable[str] = (),
        claims: dict[str, Any] | None = None,
        **how: Any,
    ) -> str:
        """An access token, with no login. `how` may have its `audience`, `seconds` and `alg`."""
        told = _claims(roles, claims or {})
        return self._order("token", subject=subject, claims=told, scope=" ".join(scopes), **how)

    def rotate(self) -> None:
        """Replaces every key. `keys` has each private key and its id, by algorithm."""
        made = {
            "RS256": rsa.generate_private_key(65537, 2048),
            "ES256": ec.generate_private_key(ec.SECP256R1()),
            "EdDSA": ed25519.Ed25519PrivateKey.generate(),
        }
        self.keys = {alg: (key, str(uuid.uuid4())) for alg, key in made.items()}
        listed = []
        for alg, (key, kid) in self.keys.items():
            fields = jwt.get_algorithm_by_name(alg).to_jwk(key, as_dict=True)
            fields.pop("key_ops", None)
            listed.append(fields | {"kid": kid, "alg": alg, "use": "sig"})
        self.set(keys=listed)

    def requests(self) -> list[list[Any]]:
        """The path, grant type and status of each since the last call."""
        return self._order("requests")

    @contextlib.contextmanager
    def down(self) -> Iterator[None]:
        self._order("down")
        try:
            yield
        finally:
            self._order("up")

    def browser(self) -> httpx.Client:
        return httpx.Client(verify=self._lab.client_context(), trust_env=False, timeout=60)

    def sign_in(self, url: str, subject: str) -> str:
        """Fills in the provider's own pages. Gives the address that it then sends a browser to."""
        with self.browser() as browser:
            page = browser.get(url)
            while True:
                if page.next_request and page.next_request.url.host != page.url.host:
                    return str(page.next_request.url)
                if page.next_request:
                    page = browser.send(page.next_request)
                    continue
                assert page.status_code == 200, page.text
                if not (form := re.search(r'<form[^>]* action="([^"]*)"', page.text)):
                    return ""
                hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text)
                typed = {"login": subject, "password": "any"} if "password" in page.text else {}
                page = browser.post(page.url.join(unescape(form[1])), data=dict(hidden) | typed)

    def _order(self, order: str, **fields: Any) -> Any:
        print(json.dumps([order, fields]), file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            if line.startswith("answer "):
                return json.loads(line.removeprefix("answer "))
        self._log.seek(0)
        raise RuntimeError(f"the provider ended: {self._log.read()}")


def _claims(roles: Iterable[str], more: dict[str, Any]) -> dict[str, Any]:
    return {"realm_access": {"roles": list(roles)}} | more


class TeamGateway(GatewayUser):
    """Its operator, who has the Unix socket. `oidc` is more lines for that table, and `more` is
    other tables. It serves at `url` and at `provider.console_url`, under the lab's CA."""

    def __init__(
        self, lab: Lab, folder: Path, provider: Provider, oidc: str = "", more: str = ""
    ) -> None:
        super().__init__(lab, folder)
        self.provider, host = provider, provider.gateway_host
        self.url, address = f"https://{host}:17670", lab.host(host)
        self.folder_of_state.mkdir(parents=True)
        pem = lab.ca.issue_cert(host).private_key_and_cert_chain_pem
        pem.write_to_path(self.folder_of_state / "tls.pem")
        (self.folder_of_state / "client-secret").write_text(f"{SECRET}\n")
        self.settings = f"""version = 1
            [tcp]
            listen = "{address}:17670"
            certificate = "tls.pem"
            key = "tls.pem"
            [console]
            listen = "{address}:8443"
            url = "{provider.console_url}"
            client_secret_file = "client-secret"
            [oidc]
            issuer = "{provider.issuer}"
            {oidc}
            {more}
            """
        self.serve(self.settings)

    def connect(self, token: str, workspace: str = "default") -> Connection:
        return Connection(self.url, token=token, workspace=workspace, environ=self.env)

    def console(self, subject: str) -> httpx.Client:
        """Signed in as the page would be: `post("/api/about", json={})`. See `Provider.account`."""
        page = self.provider.browser()
        page.base_url = page.headers["origin"] = self.provider.console_url
        begun = page.post("/api/begin", json={}).json()
        returned = httpx.URL(self.provider.sign_in(begun["url"], subject)).params
        reply = page.post("/api/login", json={name: returned[name] for name in ("code", "state")})
        page.headers["nacre-key"] = reply.raise_for_status().json()["key"]
        return page
