"""The pages about real sandboxes."""

import contextlib

from playwright.sync_api import expect

from nacre._api import pb
from nacre._gateway.console.picture import access
from nacre.sdk import Client, Sandbox
from tests.console import scene
from tests.lab import need
from tests.policy.build import allow, load, only, rest

MARKUP = "<img src=x onerror=alert(1)>"


@contextlib.contextmanager
def sandbox(gateway, name, *command, **spec):
    gateway.create(name, *command, **spec)
    try:
        yield
    finally:
        gateway.call("DeleteSandbox", name=name)


def rows(page, *texts):
    found = page.locator("tbody tr")
    for text in texts:
        found = found.filter(has_text=text)
    return found


def test_the_list_follows_the_gateway(visit, gateway):
    page = visit("sandboxes")
    expect(rows(page, "coder", "Ready", "work-github", "revision 2")).to_be_visible()
    expect(rows(page, "nightly", "Stopped")).to_be_visible()
    page.get_by_role("link", name="Reach of nightly").focus()

    with sandbox(gateway, "newcomer"):
        expect(rows(page, "newcomer", "Ready")).to_be_visible()
    expect(rows(page, "newcomer")).to_have_count(0)

    page.keyboard.press("Enter")  # the focus has outlasted both changes
    expect(page.get_by_text("No program may reach any host.")).to_be_visible()


def test_the_list_shows_a_parent_and_a_quarantine(visit, gateway):
    page = visit("sandboxes")
    with (
        Client(environ=gateway.env) as client,
        Sandbox("lead", client=client) as lead,
        Sandbox("helper", parent="lead", client=client),
    ):
        lead.quarantine("<b>odd</b>")
        row = page.get_by_role("row").filter(has_text="subagent of lead")
        for text in ("Quarantined", "by parent lead", "<b>odd</b>"):
            expect(row).to_contain_text(text)


def test_decisions_arrive_as_they_are_made_and_can_be_filtered(visit, gateway):
    page = visit("decisions")
    expect(rows(page, "Allowed", "POST api.github.com/repos/acme/app/issues")).to_have_count(1)

    with sandbox(gateway, "late", policy=scene.FIRST):
        scene.curl(gateway, "late", "https://docs.example.org/first")
        expect(rows(page).first).to_contain_text("docs.example.org/first")

        page.get_by_role("button", name="Pause").click()
        scene.curl(gateway, "late", "-d", "x", "https://docs.example.org/second")
        other = page.context.new_page()
        other.goto(page.url)
        expect(rows(other, "/second")).to_be_visible()
        expect(rows(page, "/second")).to_have_count(0)
        page.get_by_role("button", name="Resume").click()
        expect(rows(page, "Denied", "late", "/usr/bin/curl", "/second")).to_be_visible()

        page.get_by_label("Outcome").select_option("Denied")
        expect(rows(page)).to_have_count(3)
        page.get_by_label("Sandbox").select_option("coder")
        expect(rows(page)).to_have_count(2)
    page.get_by_label("Search").fill("CURL paste")
    page.reload()
    expect(rows(page)).to_contain_text(["connect paste.example.net:443"])
    page.get_by_label("Search").fill("nowhere")
    expect(page.get_by_text("Nothing matches")).to_be_visible()


def test_a_stream_that_was_given_up_goes_on_with_no_gap_and_no_repeat(visit, gateway):
    hide = "(value) => Object.defineProperty(document, 'hidden', { value, configurable: true })"
    with sandbox(gateway, "resumed", policy=scene.FIRST):
        page = visit("decisions?sandbox=resumed&text=GET")
        scene.curl(gateway, "resumed", "https://docs.example.org/before")
        expect(rows(page)).to_have_count(1)
        page.evaluate(hide, True)
        expect(page.locator(".state")).to_have_attribute("data-live", "no")

        scene.curl(gateway, "resumed", "https://docs.example.org/meanwhile")
        page.evaluate(hide, False)

        expect(rows(page)).to_contain_text(["/meanwhile", "/before"])
        expect(rows(page)).to_have_count(2)


def test_the_picture_joins_programs_hosts_and_credentials(visit):
    page = visit("reach?sandbox=coder")
    lit = page.locator(".node:not(.faded) text")

    page.get_by_label("Credential work-github").focus()
    expect(lit).to_contain_text(["/usr/bin/curl", "api.github.com", "github.com", "work-github"])
    assert {"/usr/bin/make", "docs.example.org"}.isdisjoint(lit.all_text_contents())
    page.get_by_label("Host docs.example.org").focus()
    expect(lit).to_have_text(["/usr/bin/curl", "docs.example.org"])
    expect(page.locator(".node.refused text")).to_have_text(["paste.example.net"])
    expect(page.locator(".wire.open title")).to_have_text(["any traffic (cache)"])


def test_a_revision_is_shown_as_sentences_and_as_text(visit):
    page = visit("revisions?sandbox=coder")

    expect(page.get_by_text("Revision 2 allows more than revision 1")).to_be_visible()
    expect(page.locator(".granted li").first).to_have_text(
        "curl can now POST to api.github.com/repos/acme/app/issues with the work-github credential"
    )
    expect(page.locator(".removed li")).to_contain_text(["python3 can no longer send anything"])
    expect(page.get_by_text("a program newly reaches a host with a credential")).to_be_visible()
    assert [line.strip("- ") for line in page.locator("del").all_text_contents()] == [
        *("metrics:", "endpoints:", "host: metrics.example.org", "port: 8443"),
        *("binaries:", "path: /usr/bin/python3"),
    ]

    page.get_by_role("button", name="Revision 1").press("Enter")
    expect(page.get_by_text("Revision 1 allows more than the default policy")).to_be_visible()


def test_a_global_policy_has_revisions_and_is_said_to_override(visit, bare_gateway):
    bare_gateway.create("own")
    page = visit("revisions?sandbox=own", bare_gateway)
    expect(page.get_by_text("allows the same as the default policy")).to_be_visible()

    bare_gateway.call("SetPolicy", global_policy=True, policy=pb.Document(text=scene.FIRST))

    expect(page.get_by_text("A global policy is set")).to_be_visible()
    page.get_by_label("Policy of").select_option("Global policy")
    expect(page.locator(".granted li").first).to_contain_text("docs.example.org")


def test_no_page_is_sent_a_secret_or_a_sandboxs_environment(visit, tab):
    bodies = []

    def keep(route):
        reply = route.fetch()
        bodies.append(reply.text())
        route.fulfill(response=reply)

    visit("inbox")
    tab.route(lambda url: "/api/" in url and "decisions" not in url, keep)
    for page, ready in {"sandboxes": "tr", "reach": "svg", "revisions": "ins", "lab": "h3"}.items():
        expect(visit(f"{page}?sandbox=coder").locator(f".{page} {ready}").first).to_be_visible()
    tab.unroute_all(behavior="ignoreErrors")

    sent = "".join(bodies)
    assert "work-github" in sent and scene.TOKEN not in sent and "s3cr3t" not in sent


def test_what_an_agent_wrote_is_shown_as_text_in_the_console(visit, gateway):
    program = f"/tmp/{MARKUP}\u202e\x1b[2J\u3164"
    command = ("sh", "-c", "sleep infinity", f"{MARKUP}\u202e\n\u200b")
    with sandbox(gateway, "hostile", *command, policy=scene.FIRST):
        gateway.run_in("hostile", "cp", need("curl"), program)
        gateway.run_in("hostile", program, "https://docs.example.org/")

        page = visit("sandboxes")
        expect(rows(page, "hostile").locator("mark")).to_have_text(
            [r"\u{202e}", r"\n", r"\u{200b}"]
        )
        for name in ("sandboxes", "decisions", "reach"):
            visit(f"{name}?sandbox=hostile")
            expect(page.locator(f".{name}")).to_contain_text(MARKUP)
            assert page.locator("main img").count() == 0
            assert not set(page.content()) & set("\u202e\x1b\u3164\u200b")


def test_the_browser_itself_refuses_to_turn_text_into_markup(visit):
    attempt = (
        "() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.name } }"
    )

    assert visit("sandboxes").evaluate(attempt) == "TypeError"


def test_a_tripwires_name_is_not_broken(visit, tab):
    def tripped(route):
        reply = route.fetch().json()
        reply["sandboxes"][0]["quarantine"] = {"by": "tripwire misdirected_placeholder"}
        route.fulfill(json=reply)

    tab.route("**/api/sandboxes", tripped)
    lines = """(holder) => {
        const [range, text] = [new Range(), holder.firstChild];
        range.setStart(text, text.data.indexOf("misdirected"));
        range.setEnd(text, text.length);
        return range.getClientRects().length;
    }"""
    assert visit("sandboxes").locator(".holder").evaluate(lines) == 1
    tab.unroute_all(behavior="ignoreErrors")


def test_reach_shows_limits_on_the_query():
    pinned = rest(rules=[allow("GET", "/find", query={"repo": "acme"})])
    for strict, words in ((False, "the query"), (True, "only the query")):
        (endpoint,) = load(only(pinned | {"strict_query": strict})).rules[0].endpoints
        assert access(endpoint) == f"GET /find with {words} {{repo: acme}}"
