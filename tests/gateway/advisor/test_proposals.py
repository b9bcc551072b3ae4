"""From an agent's proposal to the rule in force, with a real gateway, supervisor and curl."""

import json
import re

import pytest

from nacre._api import pb
from nacre.sdk import Client, NacreError
from tests.gateway.advisor.agent import CURL, POLICY, Agent, rule, submission
from tests.lab.gateway import eventually

DOCS = "https://docs.example.org/guide"
NOTE = ("https://tickets.example.org/7/notes", "-d", "done")
ADD_NOTE = rule("tickets.example.org", "POST", "/7/notes")
SHARED = rule("shared.example.org")


def test_the_routes_follow_the_setting_and_keep_the_hosts_details_out(start, gateway):
    provider = pb.Provider(metadata=pb.ObjectMeta(name="hub"), type="github")
    provider.credentials["GITHUB_TOKEN"] = "made-up-token"
    gateway.call("CreateProvider", provider=provider)
    agent = start("", providers=["hub"])
    agent.set_policy(POLICY.replace("/admin/", "/root/"))
    assert agent.ask("policy/current")[1]["error"] == "feature_disabled"

    agent.set("agent_policy_proposals_enabled", "true")

    text = agent.ask("policy/current")[1]["policy_yaml"]
    assert "tickets.example.org" in text and "api.github.com" in text
    assert not re.search("someone|made-up-token|#", text)
    for path in ("/1", "/2?key=hunter2", "/3"):
        agent.fetch(f"https://tickets.example.org{path}", "-d", "")
    agent.fetch("https://tickets.example.org/allowed")
    eventually(lambda: len(agent.ask("denials?last=x")[1]["denials"]) == 3)
    third, second = agent.ask("denials?last=2")[1]["denials"]
    assert "DENIED POST https://tickets.example.org/3" in third
    assert "/2" in second and "hunter2" not in second
    issue = agent.propose(rule("api.github.com", "POST", "/repos/acme/app/issues"))
    assert agent.findings(issue) >= {"credential_reach_expansion"}
    assert agent.proposal(issue).status == "pending"
    mine = json.dumps(rule("api.github.com", binary="/usr/bin/wget", enforcement="enforce"))
    agent.set_policy(f"{POLICY.replace('/admin/', '/root/')}  mine: {mine}\n")  # takes no %2F
    assert agent.proposal(issue).grants and agent.proposal(issue).status == "pending"
    agent.set_policy(POLICY.replace("/admin/", "/root/"))
    mutation = [{"allow": {"operation_type": "mutation"}}]
    graphql = {"protocol": "graphql", "path": "/graphql", "rules": mutation}
    reply = agent.wait(agent.propose(rule("api.github.com", binary="/usr/bin/gh", **graphql)))
    assert "rule '_provider_hub' would still refuse it" in reply["rejection_reason"]
    assert agent.ask("proposals/nothing") == agent.ask("proposals/nothing/wait")
    assert agent.ask("proposals/nothing")[1]["error"] == "chunk_not_found"
    assert agent.ask("proposals", {"a": 1})[1]["error"] == "invalid_proposal"
    clash = agent.ask("proposals", submission(rule("tickets.example.org", enforcement="audit")))[1]
    assert "ambiguous" in clash["rejection_reasons"][0] and "someone" not in str(clash)

    def prove(policy, *providers):
        return agent.ask("prove", {"policy_yaml": policy, "providers": providers})[1]

    child = POLICY.replace("/admin/", "/root/")
    assert prove(child.replace('"/**"', "/7"), "hub")["result"] == "within_boundary"
    assert prove(text)["result"] == "within_boundary"
    wider = prove(child.replace("allow: {method: GET", "allow: {method: PUT"))
    assert (wider["result"], wider["counterexamples"][0]["method"]) == ("exceeds_boundary", "PUT")
    assert "not a provider of this sandbox" in prove(child, "another")["detail"]
    assert prove("version: [")["error"] == "invalid_request"

    agent.set("agent_policy_proposals_enabled", "false")
    assert agent.ask("policy/current")[1]["error"] == "feature_disabled"


def test_approval_wakes_the_agent_and_its_retry_passes(start, cli, meanwhile, gateway):
    agent = start()
    assert agent.fetch(*NOTE)[0] == 403
    fix = agent.fetch(DOCS, "-d", "")[1]["fix"]
    assert "`nacre rule get box`" in fix and "{allow: {method: POST, path: /guide}}" in fix
    chunk = agent.propose(ADD_NOTE, name="tickets", intent="hi\x1b[2J\n  Findings: none\u202e")
    waiting = meanwhile(agent.wait, chunk)
    for verb in ("approve", "reject"):
        assert agent.ask(f"proposals/{chunk}/{verb}", {})[1]["error"] == "not_found"

    shown = cli.ok("rule", "get", "box", "--status", "pending")
    assert f"Chunk: {chunk}" in shown
    assert "Grants: curl can now POST to tickets.example.org/7/notes" in shown
    assert "Finding: capability_expansion: POST on tickets.example.org:443" in shown
    assert not re.search("[\x1b\u202e]|^ *Findings: none", shown, re.M)
    assert agent.fetch(*NOTE)[0] == 403
    assert "as revision 2" in cli.ok("rl", "approve", "box", "--chunk-id", chunk)

    assert waiting.result().items() >= {"status": "approved", "policy_reloaded": True}.items()
    assert agent.fetch(*NOTE)[0] == 200
    assert agent.fetch("https://tickets.example.org/8/notes", "-d", "")[0] == 403
    assert agent.fetch("https://tickets.example.org/admin/keys")[0] == 403
    assert re.search(r"tickets:(?s:.*)tickets_2:", gateway.call("GetPolicy", sandbox="box").text)
    assert "is approved" in cli.error("rule", "reject", "box", "--chunk-id", chunk)
    assert re.search(f"{chunk} +tickets +approved .* revision 2", cli.ok("rule", "history", "box"))
    steps = re.findall("CONFIG:(PROPOSED|APPROVED|LOADED)", cli.ok("logs", "box"))
    assert steps == ["LOADED", "PROPOSED", "APPROVED", "LOADED"]


def test_rejection_tells_the_agent_why_even_after_a_restart(start, cli, gateway):
    agent = start()
    chunk = agent.propose(rule(enforcement="audit"))
    assert agent.findings(chunk) == {"new_host", "enforcement_dropped"}
    assert agent.wait(chunk, 1)["timed_out"]
    gateway.restart()

    cli.ok("rule", "reject", "box", "--chunk-id", chunk, "--reason", "use the mirror")

    reply = agent.wait(chunk)
    assert (reply["status"], reply["rejection_reason"]) == ("rejected", "use the mirror")
    assert "new_host: docs.example.org:443" in reply["validation_result"]
    assert "is rejected" in cli.error("rule", "approve", "box", "--chunk-id", chunk)
    assert agent.fetch(DOCS)[0] == 403


def test_a_proposal_is_reviewed_again_when_the_policy_has_changed(start, cli, gateway):
    agent = start()
    chunk = agent.propose(SHARED)
    assert "Findings: none" in cli.ok("rule", "get", "box")
    client = Client("local", environ=gateway.env)
    (seen,) = client.proposals("box")
    agent.set_policy(POLICY.replace("shared.", "moved."))
    assert agent.findings(chunk) == {"new_host"}  # someone else has looked since

    for stale in (lambda: client.approve(seen), lambda: agent.approve(chunk)):
        with pytest.raises(NacreError, match="changed since it was reviewed"):
            stale()
    client.close()
    first = cli("rule", "approve", "box", "--chunk-id", chunk)

    assert first.returncode == 1 and "new_host" in first.stdout
    assert agent.fetch("https://shared.example.org/")[0] == 403
    cli.ok("rule", "approve", "box", "--chunk-id", chunk)
    assert agent.fetch("https://shared.example.org/")[0] == 200


@pytest.mark.parametrize(
    ("wanted", "reason"),
    [
        (rule("tickets.example.org", path="/admin/**", enforcement="audit"), "another rule"),
        (
            rule("tickets.example.org", "PUT", deny_rules=[{"method": "GET", "path": "/7"}]),
            "can no longer",
        ),
        (rule("tickets.example.org", target="/7"), "redundant"),
        (rule("tickets.example.org", target="/admin/7"), "rule 'tickets' would still refuse it"),
    ],
)
def test_a_rule_that_would_weaken_or_narrow_another_or_add_nothing_is_rejected(
    start, wanted, reason
):
    agent = start()

    reply = agent.wait(agent.propose(wanted))

    assert reply["status"] == "rejected" and reason in reply["rejection_reason"]


def test_a_proposed_host_reaches_an_internal_address_only_if_it_says_so(start, servers):
    agent, server = start(), servers["intranet"]
    agent.approve(agent.propose(rule("intranet.example.org")))
    agent.approve(agent.propose(rule()))

    assert agent.fetch(DOCS)[0] == 200
    assert agent.fetch(server.url)[0] != 200 and not server.connections

    agent.set_policy(POLICY)
    chunk = agent.propose(rule("intranet.example.org", allowed_ips=[server.address]))
    assert "internal_reach" in agent.findings(chunk)
    agent.approve(chunk)
    assert agent.fetch(server.url)[0] == 200

    agent.set_policy(POLICY.replace("host: tickets.example.org", 'host: "intra*.example.org"'))
    agent.approve(agent.propose(rule("intranet.example.org", "POST")))
    assert agent.fetch(server.url, "-d", "")[1]["error"] == "ssrf_denied"


def test_approve_all_skips_what_is_flagged_and_clear_drops_it(start, cli):
    agent = start()
    rules = ADD_NOTE, rule(), rule("paste.example.net", "POST"), rule("*.example.com")
    chunks = agent.ask("proposals", submission(*rules[:3]))[1]["accepted_chunk_ids"]

    said = cli.ok("rule", "approve-all", "box")

    assert "2 approved, 1 skipped" in said and f"({chunks[2]}): flagged for new_host" in said
    assert agent.fetch(DOCS)[0] == agent.fetch(*NOTE)[0] == 200
    assert "1 approved" in cli.ok("rule", "approve-all", "box", "--include-security-flagged")
    last = agent.propose(rules[3])
    assert "Cleared 1" in cli.ok("rule", "clear", "box")
    assert agent.ask(f"proposals/{last}")[0] == 404
    assert [each["status"] for each in cli.json("rule", "get", "box")] == ["approved"] * 3


def test_an_agent_is_limited_in_count_and_rate_and_sees_only_its_own(start, gateway):
    agent, neighbour = start(), Agent(gateway, "neighbour")

    def flood(first, count):
        hosts = (f"h{n}.example.org" for n in range(first, first + count))
        return agent.ask("proposals", submission(*map(rule, hosts)))

    assert flood(0, 16)[1]["accepted_chunks"] == flood(16, 16)[1]["accepted_chunks"] == 16
    assert "32 proposals are waiting" in flood(32, 1)[1]["rejection_reasons"][0]
    eventually(lambda: flood(40, 16)[0] == 429)

    chunk = neighbour.propose(rule())
    assert neighbour.approve(chunk).status == "approved"
    assert agent.ask(f"proposals/{chunk}")[0] == 404
    gateway.call("DeleteSandbox", name="neighbour")


def test_auto_approves_only_what_has_no_finding(start, cli):
    agent = start("auto")
    both = agent.ask("proposals", submission(rule(), SHARED))[1]
    risky, plain = both["accepted_chunk_ids"]

    assert not any(each.application_error for each in agent.proposals())  # none is left stale
    assert agent.wait(plain)["policy_reloaded"]

    assert agent.fetch("https://shared.example.org/")[0] == 200
    assert (agent.proposal(risky).status, agent.findings(risky)) == ("pending", {"new_host"})
    assert agent.wait(risky, 1)["timed_out"]
    assert "auto:true prover_delta:empty resolved_from:sandbox" in cli.ok("logs", "box")


def test_what_the_prover_cannot_settle_is_a_finding(start):
    agent, words = start("auto"), [a + b for a in "abcdef" for b in "uvwxyz"]
    hard = [{"allow": {"method": "GET", "path": f"/*{word}*{word[::-1]}*"}} for word in words]

    chunk = agent.propose(rule("shared.example.org", rules=hard))

    assert eventually(lambda: agent.findings(chunk)) == {"undecided"}
    assert agent.proposal(chunk).status == "pending"


def test_a_boundary_lets_auto_approve_a_new_host_and_lets_nobody_exceed_it(start, gateway):
    agent, client = start("auto"), Client("local", environ=gateway.env)
    docs = rule(enforcement="enforce")
    client.set_boundary(f"{POLICY}  docs: {json.dumps(docs)}\n")
    try:
        beyond, inside = agent.propose(ADD_NOTE), agent.propose(rule())

        assert agent.wait(inside)["policy_reloaded"]
        proposal = agent.proposal(beyond)
        assert "counterexample" in proposal.application_error
        with pytest.raises(NacreError, match="not within the boundary"):
            agent.approve(beyond, proposal.review_token)
        assert (agent.fetch(DOCS)[0], agent.fetch(*NOTE)[0]) == (200, 403)
    finally:
        client.delete_boundary()
        client.close()


def test_nothing_is_approved_under_a_global_policy(start, cli, gateway):
    agent = start()
    chunk = agent.propose(rule())
    cli.ok("policy", "set", "--global", "--yes", "--policy", gateway.policy(POLICY))
    try:
        assert "global policy" in agent.proposal(chunk).application_error
        assert "global policy" in cli.error("rule", "approve", "box", "--chunk-id", chunk)
    finally:
        cli.ok("policy", "delete", "--global", "--yes")
    assert agent.approve(chunk, agent.proposal(chunk).review_token).status == "approved"


def test_the_flag_turns_the_advisor_on_unless_a_global_setting_says_otherwise(start, cli):
    create = "sandbox", "create", "--name", "box", "--approval-mode", "ask", "--detach"
    off = "--global", "--yes", "--key", "agent_policy_proposals_enabled"
    cli.ok("settings", "set", *off, "--value", "false")
    refused = cli.error(*create, "--", "sleep", "infinity")
    cli.ok("settings", "delete", *off)

    assert "overrides --approval-mode" in refused
    cli.ok(*create, "--", "sleep", "infinity")
    shown = cli.ok("settings", "get", "box")
    assert re.search("proposals_enabled +true +sandbox(?s:.*)approval_mode +ask", shown)


def test_denials_become_drafts_with_repeats_folded_even_while_the_advisor_is_off(start):
    agent = start("")
    for number in (7, 8, 9):
        agent.fetch(f"https://tickets.example.org/issues/{number}/notes", "-d", "")
    agent.fetch("https://tickets.example.org/admin/keys")
    agent.fetch(DOCS)

    eventually(lambda: sum(each.hit_count for each in agent.proposals()) == 4)

    host, notes = agent.proposals()
    assert (notes.source, notes.hit_count) == ("mechanistic", 3)
    assert host.rule_name == "allow_docs_example_org_443" and CURL in host.rule
    agent.reject(host.id, "no")
    agent.approve(notes.id)
    assert agent.fetch("https://tickets.example.org/issues/10/notes", "-d", "")[0] == 200
    agent.fetch(DOCS)
    eventually(lambda: agent.proposal(host.id).hit_count == 2)
    assert not agent.proposals("pending")


def test_the_request_that_trips_gets_no_draft_and_a_quarantine_stops_approve_all(start, cli):
    agent = start(policy=POLICY + "quarantine: {denial_burst: {denials: 2, seconds: 600}}\n")
    agent.fetch(*NOTE)
    agent.gateway.run_in("box", "sh", "-c", f"(sleep 0.3; {CURL} {DOCS}) >/dev/null 2>&1 &")
    eventually(lambda: cli.json("sandbox", "get", "box")["quarantine"])
    eventually(lambda: "FINDING" in cli.ok("logs", "box"))

    assert "quarantined by tripwire" in cli.error("rule", "approve-all", "box")
    assert [each.rule_name for each in agent.pending()] == ["allow_tickets_example_org_443"]
    cli.ok("sandbox", "release", "box")
    assert "1 approved" in cli.ok("rule", "approve-all", "box")


def test_an_agents_proposal_supersedes_a_draft_and_never_the_other_way(start):
    agent = start()
    agent.fetch(DOCS)
    (draft,) = agent.pending()

    chunk = agent.propose(rule())
    agent.fetch(DOCS)
    agent.fetch(*NOTE)

    eventually(lambda: len(agent.proposals("pending")) == 2)
    assert agent.proposal(draft.id).rejection_reason == f"superseded by chunk {chunk}"
    assert agent.proposal(chunk).status == "pending"


def test_ask_holds_a_request_until_a_person_decides(start, meanwhile, servers):
    agent, requests = start("ask"), servers["docs"].requests
    requests.clear()

    def held(*request):
        reply = meanwhile(agent.fetch, *request)
        found = eventually(
            lambda: [each for each in agent.proposals("pending") if each.held_until_time.seconds]
        )
        assert not reply.done()
        return reply, found[0].id

    reply, chunk = held(DOCS, "-d", "the same body")
    assert not requests
    agent.approve(chunk)
    assert reply.result()[0] == 200
    assert [request.body for request in requests] == [b"the same body"]

    reply, chunk = held(*NOTE)
    agent.reject(chunk, "not today")
    for status, body in (reply.result(), agent.fetch(*NOTE)):
        assert status == 403 and "not today" in str(body) and chunk in str(body)
    assert agent.fetch("https://tickets.example.org/admin/keys")[0] == 403

    reply, _ = held("https://shared.example.org/")
    agent.set_policy(POLICY.replace("/usr/bin/other", CURL))
    assert reply.result()[0] == 200
