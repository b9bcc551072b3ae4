"""`nacre gateway login` and `logout`: the person's half of each OAuth grant."""

import contextlib
import http.server
import os
import queue
import secrets
import socketserver
import threading
import time
import webbrowser
from urllib.parse import parse_qsl

from nacre._api.oauth import Granted, OAuthClient, OAuthError, refusal
from nacre._audit.text import one_line
from nacre._cli import output
from nacre._cli.console import has_browser
from nacre._sdk import registry
from nacre._sdk.tokens import SignIn, explained

_BROWSER_SECONDS = 600
_SLOWER_SECONDS = 5
_LOGGED_OUT = "logged_out"  # so the next login asks who it is, whatever the browser remembers


def login(target: registry.Target) -> None:
    sign_in, mark = SignIn(target, os.environ), target.folder / _LOGGED_OUT
    with explained():
        if sign_in.secret:
            granted = sign_in.as_a_program()
        elif has_browser() and not registry.switched_on(os.environ, "NO_BROWSER"):
            granted = _in_a_browser(sign_in.client, afresh=mark.exists())
        else:
            granted = _on_another_device(sign_in.client)
    with sign_in.locked():
        sign_in.keep(granted, bool(sign_in.secret))
    mark.unlink(missing_ok=True)
    output.done(f"Signed in to gateway '{target.name}'")


def logout(target: registry.Target) -> None:
    sign_in = SignIn(target, os.environ)
    with sign_in.locked():
        token = sign_in.read().refresh_token
        sign_in.forget()
    (target.folder / _LOGGED_OUT).touch(0o600)
    try:
        if token:
            sign_in.client.revoke(token)
    except OAuthError as error:
        output.warn(f"the refresh token is deleted here, but was not revoked: {error}")
    output.done(f"Signed out of gateway '{target.name}'")


def _in_a_browser(client: OAuthClient, afresh: bool) -> Granted:
    state, verifier = secrets.token_urlsafe(), secrets.token_urlsafe()
    answers: queue.Queue[dict[str, str]] = queue.Queue()

    class Callback(http.server.BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            """A request without the state, as from another page, does not end the wait."""
            path, _, query = self.path.partition("?")
            said = dict(parse_qsl(query))
            shown = said.get("state", "").encode()
            if path != "/callback" or not secrets.compare_digest(shown, state.encode()):
                return self.send_error(404)
            with contextlib.suppress(OSError):
                self.send_response(200)
                self.send_header("Content-Type", "text/plain")
                self.end_headers()
                self.wfile.write(b"You can close this page, and go back to the terminal.\n")
            answers.put(said)

        def log_message(self, *_: object) -> None:
            pass

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Callback) as server:
        server.daemon_threads = True
        redirect = f"http://127.0.0.1:{server.server_address[1]}/callback"
        url = client.authorization_url(redirect, verifier, state=state, prompt="login" * afresh)
        output.note(f"Sign in in your browser. If it does not open, go to\n  {url}")
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()  # it may block
        try:
            said = answers.get(timeout=_BROWSER_SECONDS)
        except queue.Empty:
            raise output.Failure(f"nobody signed in within {_BROWSER_SECONDS} s") from None
        finally:
            server.shutdown()
    if "code" not in said:
        raise refusal(said.get("error", "no code"), said.get("error_description", ""))
    return client.redeem(said["code"], redirect, verifier)


def _on_another_device(client: OAuthClient) -> Granted:
    device = client.begin_device()
    url = one_line(device.verification_uri_complete or device.verification_uri)
    output.note(f"To sign in, open this on any device:\n  {url}")
    output.note(f"The code is {one_line(device.user_code)}")
    deadline, pause = time.monotonic() + device.expires_in, max(device.interval, 1)
    while time.monotonic() < deadline:
        time.sleep(pause)
        try:
            return client.poll_device(device)
        except OAuthError as error:
            if error.code in ("slow_down", ""):  # the latter is no answer
                pause += _SLOWER_SECONDS
            elif error.code != "authorization_pending":
                raise
    raise output.Failure("the code expired before the sign-in was complete")
