"""Debian's Chromium, headless and in the lab, on the console of a real gateway."""

import contextlib
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console import scene
from tests.lab import SYSTEM_PATH, HttpServer, echo, need
from tests.lab.gateway import GatewayUser

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    env = {"HOME": str(tmp_path_factory.mktemp("browser")), "PATH": SYSTEM_PATH}
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"), env=env)


@pytest.fixture(scope="module")
def gateway(lab, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        for name in ("docs.example.org", "api.github.com"):
            stack.enter_context(HttpServer(lab, name, echo, 443, True))
        user = GatewayUser(lab, tmp_path_factory.mktemp("user"))
        stack.callback(user.close)
        scene.build(user)
        yield user


@pytest.fixture
def bare_gateway(lab, tmp_path_factory):
    with contextlib.closing(GatewayUser(lab, tmp_path_factory.mktemp("user"))) as user:
        yield user


@pytest.fixture
def tab(browser):
    """In a new profile. A script's error, or a breach of the page's CSP, fails the test."""
    context = browser.new_context(
        viewport={"width": 1440, "height": 900},
        locale="en-GB",
        ignore_https_errors=True,  # Chromium does not know the lab's CA
    )
    context.set_default_timeout(60_000)
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error.stack or error.message))
    page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
    yield page
    context.close()
    assert not faults


@pytest.fixture
def visit(tab, gateway):
    """`visit("lab")` signs in and opens that page, which may ask nothing of any other host."""
    asked, signed_in = set(), {}
    tab.on("request", lambda request: asked.add(urlsplit(request.url).netloc))

    def go(page, user=gateway):
        if user not in signed_in:
            url = user.call("OpenConsole").url
            tab.goto(url)
            expect(tab.get_by_role("heading", name="Sandboxes", exact=True)).to_be_visible()
            signed_in[user] = urlsplit(url).netloc
        tab.goto(f"http://{signed_in[user]}/#/{page}")
        return tab

    yield go
    assert asked <= set(signed_in.values())


@pytest.fixture
def proposals(tab):
    """The list that the page is given in place of the gateway's, newest first."""
    listed = []

    def answer(route):
        status = route.request.post_data_json["status"]
        route.fulfill(json={"proposals": [item for item in listed if item["status"] == status]})

    tab.route("**/api/proposals", answer)
    return listed
