"""A sandbox as its agent sees it: through curl."""

import json

from nacre._api import pb
from tests.lab import need
from tests.lab.gateway import eventually

CURL = need("curl")
POLICY = f"""
version: 1
network_policies:
  tickets:
    binaries: [{{path: {CURL}}}]
    endpoints:
      - host: tickets.example.org
        port: 443
        protocol: rest
        enforcement: enforce
        rules: [{{allow: {{method: GET, path: "/**"}}}}]
        deny_rules: [{{method: GET, path: "/admin/**"}}]
  other:
    binaries: [{{path: /usr/bin/other}}]
    endpoints:
      - {{host: shared.example.org, port: 443, protocol: rest, enforcement: enforce, access: full}}
"""


def rule(host="docs.example.org", method="GET", target="/**", binary=CURL, **more):
    allow = {"allow": {"method": method, "path": target}}
    endpoint = {"host": host, "port": 443, "protocol": "rest", "rules": [allow]} | more
    endpoint = {key: value for key, value in endpoint.items() if value is not None}
    return {"binaries": [{"path": binary}], "endpoints": [endpoint]}


def submission(*rules, name="wanted", intent="I need it."):
    operations = [{"addRule": {"ruleName": name, "rule": each}} for each in rules]
    return {"intent_summary": intent, "operations": operations}


class Agent:
    def __init__(self, gateway, name, mode="manual", policy=POLICY, **spec):
        self.gateway, self.name = gateway, name
        gateway.create(name, policy=policy, **spec)
        if mode:
            self.set("proposal_approval_mode", mode)
            self.set("agent_policy_proposals_enabled", "true")

    def set(self, key, value):
        value = pb.SettingValue(string_value=value)
        self.gateway.call("UpdateConfig", sandbox=self.name, setting_key=key, setting_value=value)

    def fetch(self, url, *more):
        """The status, which is 0 for no reply, and the JSON."""
        ran = self.gateway.run_in(self.name, CURL, "-s", "-w", "\n%{http_code}", *more, url)
        body, _, status = ran.stdout.rpartition("\n")
        return int(status), json.loads(body or "null")

    def ask(self, path, body=None):
        more = () if body is None else ("--data-raw", json.dumps(body))
        return self.fetch(f"http://policy.local/v1/{path}", *more)

    def propose(self, wanted, **fields):
        status, reply = self.ask("proposals", submission(wanted, **fields))
        assert (status, reply.get("accepted_chunks")) == (202, 1), reply
        return reply["accepted_chunk_ids"][0]

    def wait(self, chunk, seconds=90):
        status, reply = self.ask(f"proposals/{chunk}/wait?timeout={seconds}")
        assert status == 200, reply
        return reply

    def proposals(self, status=""):
        return list(self.gateway.call("ListProposals", sandbox=self.name, status=status).proposals)

    def proposal(self, chunk):
        return next(each for each in self.proposals() if each.id == chunk)

    def findings(self, chunk):
        return {finding.category for finding in self.proposal(chunk).findings}

    def pending(self):
        return eventually(lambda: self.proposals("pending"))

    def approve(self, chunk, token=""):
        fields = {"sandbox": self.name, "id": chunk, "review_token": token}
        return self.gateway.call("ApproveProposal", **fields).proposal

    def reject(self, chunk, reason):
        self.gateway.call("RejectProposal", sandbox=self.name, id=chunk, reason=reason)

    def set_policy(self, text):
        policy = pb.Document(text=text, source="/home/someone/private/policy.yaml")
        self.gateway.call("SetPolicy", sandbox=self.name, policy=policy, wait=True)
