"""The prover: how its time grows with the rules, and Z3's string theory on the same question."""

import time
from collections.abc import Iterator
from functools import partial

import z3

from bench.rig import Rig
from bench.rows import QUICK, Effort, Row, take_turns
from nacre._policy.globs import binary_glob, host_glob, path_glob
from nacre._policy.grammar import Choice, Glob, Repeat, Token
from nacre._policy.model import Binary, Endpoint, Matcher, Origin, Policy, Rule
from nacre._prover.compare import compare
from nacre._prover.subject import subject

HOSTS = 10
METHODS = ("GET", "POST", "PUT", "PATCH")
ORIGIN = Origin("bench")


def policies(rules: int) -> tuple[Policy, Policy]:
    """This many request rules a side, a fifth of them denies. No allow is the same in both."""

    def policy(programs: str, allowed: str, denied: str) -> Policy:
        made = []
        for host in range(HOSTS):
            allows, denies = [], []
            for n in range(host * rules // HOSTS, (host + 1) * rules // HOSTS):
                if n % 5 == 4:
                    denies.append(Matcher(ORIGIN, "*", denied.format(n - 1)))
                else:
                    allows.append(Matcher(ORIGIN, METHODS[n % 4], allowed.format(n)))
            endpoint = Endpoint(ORIGIN, f"api{host}.example.org", (443,), protocol="rest")
            endpoint = endpoint._replace(
                enforcement="enforce", rules=tuple(allows), deny_rules=tuple(denies)
            )
            binaries = (Binary(programs.format(host % 3), ORIGIN),)
            made.append(Rule(f"r{host}", ORIGIN, "", (endpoint,), binaries))
        return Policy(ORIGIN, rules=tuple(made))

    return (
        policy("/usr/bin/tool{}", "/v1/team{}/*/items/**", "/v1/team{}/*/items/admin/**"),
        policy("/usr/bin/*", "/v1/team{}/**", "/v1/team{}/*/items/admin/keys/*"),
    )


def with_classes(candidate: Policy, boundary: Policy) -> float:
    began = time.perf_counter()
    answer = compare(subject(candidate), subject(boundary), timeout=600)
    if answer.result != "within_boundary":
        raise RuntimeError(f"the proof failed: {answer}")
    return (time.perf_counter() - began) * 1000


def regex(glob: Glob) -> z3.ReRef:
    def of(token: Token) -> z3.ReRef:
        if isinstance(token, str):
            return z3.Re(token)
        if isinstance(token, Choice):
            return z3.Union([regex(branch) for branch in token.branches])
        if isinstance(token, Repeat):
            return z3.Star(of(token.chars))
        anything = z3.AllChar(z3.ReSort(z3.StringSort()))
        if not token.ranges:
            return anything
        listed = z3.Union([z3.Range(low, high) for low, high in token.ranges])
        return z3.Diff(anything, listed) if token.negated else listed

    return z3.Concat(z3.Re(""), *map(of, glob)) if glob else z3.Re("")


def with_strings(candidate: Policy, boundary: Policy, seconds: int) -> tuple[float, bool]:
    """Milliseconds, and whether that was enough. Only program, host, method and path are asked."""
    began = time.perf_counter()
    program, host, method, path = z3.Strings("program host method path")

    def allowed(policy: Policy) -> z3.BoolRef:
        allows, denies = [], []
        for rule in policy.rules:
            runs = z3.Or([z3.InRe(program, regex(binary_glob(b.path))) for b in rule.binaries])
            for endpoint in rule.endpoints:
                there = z3.And(runs, z3.InRe(host, regex(host_glob(endpoint.host))))
                for into, matchers in ((allows, endpoint.rules), (denies, endpoint.deny_rules)):
                    for matcher in matchers:
                        verb = matcher.method == "*" or method == matcher.method
                        where = z3.InRe(path, regex(path_glob(matcher.path)))
                        into.append(z3.And(there, verb, where))
        return z3.And(z3.Or(allows), z3.Not(z3.Or(denies)))

    solver = z3.Solver()
    solver.set(timeout=seconds * 1000)
    answer = solver.check(allowed(candidate), z3.Not(allowed(boundary)))
    if answer == z3.sat:
        raise RuntimeError(f"the string encoding disagrees: {solver.model()}")
    return (time.perf_counter() - began) * 1000, answer == z3.unsat


def prover(rig: Rig, effort: Effort) -> Iterator[Row]:
    contestants = [partial(with_classes, *policies(rules)) for rules in (1000, 100)]
    contestants[1]()  # loads Z3
    large, small = take_turns(effort.long_rounds, *contestants)
    yield Row("Proof: 1,000 request rules a side", "ms", large, small, "100 rules", at_most=15)
    strings, finished = with_strings(*policies(50), seconds=2 if effort == QUICK else 20)
    peer = "Z3 strings" if finished else "stopped"
    yield Row("The same, against Z3 strings on 50", "ms", large, strings, peer, at_most=1)
