"""NetworkPolicy objects as nftables rules: what a network plugin would do, for IPv4.

Only policies in a namespace with the label `FENCED` count. As in a real cluster, the node itself
reaches every pod, replies pass, and a refused packet is dropped without a word.
"""

FENCED = "test.nacre.dev/fenced"
SIDES = {"ingress": ("daddr", "saddr", "from"), "egress": ("saddr", "daddr", "to")}


def ruleset(namespaces, pods, policies):
    """`pods` has each pod that holds an address, by that address."""
    labels = {space["metadata"]["name"]: _labels(space) for space in namespaces}
    policies = [p for p in policies if labels.get(_namespace(p), {}).get(FENCED) == "true"]
    lines = ["table ip fence", "flush table ip fence", "table ip fence {"]
    for side, (own, _, _) in SIDES.items():
        lines.append(f"chain {side}_rules {{")
        for address, pod in pods.items():
            mine = [policy for policy in policies if _isolates(policy, pod, side)]
            for policy in mine:
                for rule in policy["spec"].get(side, ()):
                    for match in _allowed(rule, side, pod, pods, labels):
                        lines.append(f"ip {own} {address} {match} return")
            lines += [f"ip {own} {address} drop"] * bool(mine)
        lines.append("}")
    for hook in ("forward", "input"):  # both come after a Service's address has been translated
        lines += [f"chain {hook}_hook {{", f"type filter hook {hook} priority -1"]
        lines += ["ct state established,related accept", "jump egress_rules", "jump ingress_rules"]
        lines.append("}")
    return "\n".join([*lines, "}", ""])


def _labels(thing):
    return thing["metadata"].get("labels", {})


def _namespace(thing):
    return thing["metadata"]["namespace"]


def _isolates(policy, pod, side):
    return (
        _namespace(policy) == _namespace(pod)
        and side.title() in policy["spec"]["policyTypes"]
        and _selects(policy["spec"].get("podSelector", {}), _labels(pod))
    )


def _selects(selector, labels):
    def holds(key, operator, values=()):
        found = key in labels if "Exist" in operator else labels.get(key) in values
        return found == (operator in ("In", "Exists"))

    exact = selector.get("matchLabels", {}).items() <= labels.items()
    return exact and all(holds(**term) for term in selector.get("matchExpressions", ()))


def _allowed(rule, side, pod, pods, labels):
    _, other, field = SIDES[side]
    for peer in rule.get(field) or [{"ipBlock": {"cidr": "0.0.0.0/0"}}]:
        if block := peer.get("ipBlock"):
            holes = "".join(f" ip {other} != {hole}" for hole in block.get("except", ()))
            matches = [f"ip {other} {block['cidr']}{holes}"] * (":" not in block["cidr"])
        else:
            chosen = [at for at, one in pods.items() if _is_peer(peer, one, pod, labels)]
            matches = [f"ip {other} {address}" for address in chosen]
        for ports in _ports(rule, pods):
            yield from (f"{match} {ports}" for match in matches)


def _is_peer(peer, other, pod, labels):
    if "namespaceSelector" in peer:
        near = _selects(peer["namespaceSelector"], labels.get(_namespace(other), {}))
    else:
        near = _namespace(other) == _namespace(pod)
    return near and _selects(peer.get("podSelector", {}), _labels(other))


def _ports(rule, pods):
    if not rule.get("ports"):
        yield ""
    for entry in rule.get("ports", ()):
        protocol, port = entry["protocol"].lower(), entry.get("port")
        if port is None:
            yield f"ip protocol {protocol}"
        elif isinstance(port, int):
            yield f"{protocol} dport >= {port} {protocol} dport <= {entry.get('endPort', port)}"
        else:  # a name, which each destination gives its own number
            for address, one in pods.items():
                for known in (p for c in one["spec"]["containers"] for p in c.get("ports", ())):
                    if (known.get("name"), known["protocol"]) == (port, entry["protocol"]):
                        yield f"ip daddr {address} {protocol} dport {known['containerPort']}"
