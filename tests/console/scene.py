"""A gateway with a morning's work behind it: sandboxes, a credential, revisions and traffic."""

from nacre._api import pb
from tests.lab import need

TOKEN = "made-up-github-token-for-the-lab"

FIRST = """\
version: 1
network_policies:
  docs:
    binaries: [{path: /usr/bin/curl}]
    endpoints:
      - {host: docs.example.org, port: 443, protocol: rest, enforcement: enforce, access: read-only}
  metrics:
    binaries: [{path: /usr/bin/python3}]
    endpoints: [{host: metrics.example.org, port: 8443}]
"""
SECOND = (
    FIRST.partition("  metrics:")[0]
    + """\
  issues:
    binaries: [{path: /usr/bin/curl}]
    endpoints:
      - host: api.github.com
        port: 443
        protocol: rest
        enforcement: enforce
        allow_encoded_slash: true
        rules: [{allow: {method: POST, path: /repos/acme/app/issues}}]
  cache:
    binaries: [{path: /usr/bin/make}]
    endpoints: [{host: cache.example.org, port: 9000}]
"""
)


def curl(gateway, sandbox, *arguments):
    return gateway.run_in(sandbox, need("curl"), "-fsS", *arguments).returncode


def set_policy(gateway, sandbox, text):
    policy = pb.Document(text=text, source="policy.yaml")
    gateway.call("SetPolicy", sandbox=sandbox, policy=policy, wait=True)


def build(gateway):
    provider = pb.Provider(
        metadata=pb.ObjectMeta(name="work-github"),
        type="github",
        credentials={"GITHUB_TOKEN": TOKEN},
    )
    gateway.call("CreateProvider", provider=provider)
    gateway.create("coder", policy=FIRST, providers=["work-github"], environment={"PIN": "s3cr3t"})
    gateway.create("nightly", "sh", "-c", "sleep infinity # run the evaluation")
    gateway.call("StopSandbox", name="nightly")
    set_policy(gateway, "coder", SECOND)
    repository = "https://api.github.com/repos/acme/app"
    assert curl(gateway, "coder", "https://docs.example.org/guide") == 0
    assert curl(gateway, "coder", "-d", "{}", f"{repository}/issues") == 0
    assert curl(gateway, "coder", "-X", "DELETE", repository) != 0
    assert curl(gateway, "coder", "https://paste.example.net/new") != 0


def proposal(name="comment_on_issue", **fields):
    """As the gateway would give it to the page."""
    from nacre._gateway.console.calls import plain

    finding = pb.ProposalFinding(
        category="path_expansion",
        subject="POST /repos/acme/app/issues/7/comments on api.github.com:443 via /usr/bin/curl",
    )
    usual = {
        "id": f"id-{name}",
        "sandbox": "coder",
        "status": "pending",
        "source": "agent_authored",
        "rule_name": name,
        "rule": "binaries: [{path: /usr/bin/curl}]\nendpoints: [{host: api.github.com}]\n",
        "intent": "I fixed the bug, and would like to say so on issue 7.",
        "grants": ["curl can now POST to api.github.com/repos/acme/app/issues/7/comments"],
        "findings": [finding],
        "review_token": "first",
        "created_time": pb.Timestamp(seconds=1_800_000_000),
    }
    return plain(pb.Proposal(**usual | fields))
