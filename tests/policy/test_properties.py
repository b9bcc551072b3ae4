import json
import re
from itertools import product

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nacre._policy.automaton import GlobSet, overlap
from nacre._policy.dump import dump_policy
from nacre._policy.globs import escape, path_glob
from nacre._policy.model import PolicyError
from nacre._policy.target import TargetError, canonical_target, fits_canonical_path
from tests.policy.build import (
    EVERY_FIELD,
    allow,
    connect,
    forwarded,
    load,
    meaning,
    network,
    only,
    rest,
    rule,
)

quick = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)

# Each piece of a pattern, with the same thing as a regular expression.
PIECES = {
    "a": "a",
    "b": "b",
    "/": "/",
    "?": "[^/]",
    "a*": "a[^/]*",
    "[!a]": "[^a]",
    "{a,b/}": "(a|b/)",
    "/**/": "/(.*/)?",
}
PATHS = ["/" + "".join(chars) for size in range(5) for chars in product("ab/", repeat=size)]
REQUESTS = [f"{method} {path}" for method in ("GET", "POST") for path in PATHS[:40]]
AWKWARD = "a1 /\\\"'#:,*&!?[]{}-~%é😀\0\t\n\r\x1b\x85\xa0\u2028\ufeff"

pieces = st.lists(st.sampled_from(list(PIECES)), max_size=4).map(lambda rest: ["/", *rest])
patterns = pieces.map("".join)
matchers = st.fixed_dictionaries(
    {"method": st.sampled_from(["GET", "POST", "*"]), "path": patterns}
)
words = st.text(AWKWARD, max_size=6) | st.sampled_from(["null", "true", "no", "1e3", "<<", ".inf"])
target_parts = ["/", "/", "a", ".", "..", "%2e", "%2f", "%25", "%61", "%", ";", "?", "|", "%c3%a9"]


@quick
@given(st.lists(pieces, min_size=1, max_size=4))
def test_a_glob_set_agrees_with_regular_expressions(globs):
    matcher = GlobSet(path_glob("".join(glob)) for glob in globs)
    regexes = [re.compile("".join(map(PIECES.get, glob))) for glob in globs]
    for path in PATHS:
        assert matcher.matches(path) == {n for n, r in enumerate(regexes) if r.fullmatch(path)}


@quick
@given(patterns, patterns)
def test_globs_that_share_a_path_overlap(first, second):
    globs = path_glob(first), path_glob(second)
    matcher = GlobSet(globs)
    shared = any(len(matcher.matches(path)) == 2 for path in PATHS)
    assert overlap(*globs) == overlap(*reversed(globs)) >= shared


@quick
@given(words, words)
def test_an_escaped_text_matches_only_itself(text, other):
    matcher = GlobSet([path_glob(escape(text))])
    assert matcher.matches(text)
    assert bool(matcher.matches(other)) == (other == text)


@settings(quick, max_examples=200)
@given(st.lists(st.sampled_from(target_parts), max_size=8), st.booleans())
def test_a_canonical_target_is_a_fixed_point(parts, slash):
    try:
        target = canonical_target(f"/{''.join(parts)}".encode(), slash)
    except TargetError:
        return
    assert canonical_target(target.path.encode(), slash).path == target.path
    assert canonical_target(b"http://h" + target.path.encode(), slash).path == target.path
    assert not {".", ".."} & set(re.split("/|%2F", target.path))
    assert fits_canonical_path(target.path)


@quick
@given(st.lists(matchers, min_size=1, max_size=3), matchers)
def test_allows_add_up_and_a_deny_takes_away_in_any_order(allows, deny):
    def admitted(matcher):
        return set(forwarded(connect(only(rest(rules=[{"allow": matcher}]))), *REQUESTS))

    endpoints = [rest(rules=[{"allow": matcher}]) for matcher in allows]
    endpoints[0]["deny_rules"] = [deny]
    expected = set().union(*map(admitted, allows)) - admitted(deny)
    for ordered in (endpoints, endpoints[::-1]):
        route = connect(network(**{f"r{n}": rule(item) for n, item in enumerate(ordered)}))
        assert set(forwarded(route, *REQUESTS)) == expected


@quick
@given(words, words)
def test_any_text_survives_a_dump(key, value):
    endpoint = rest(rules=[allow("GET", value, query={key: value})])
    document = network(**{key: rule(endpoint, binaries=[value]) | {"name": value}})
    policy = load(json.dumps(document))
    assert meaning(load(dump_policy(policy))) == meaning(policy)


SPOTS = [spot.span() for spot in re.finditer(r'"[^"]*"|[\w./-]+', EVERY_FIELD)]
WRONG = [
    "",
    "null",
    "[]",
    "{}",
    "[[]]",
    "[null]",
    "{a: b}",
    "0",
    "-1",
    "true",
    '""',
    '"\\n\\e"',
    "*",
]


@settings(quick, max_examples=200)
@given(st.sampled_from(SPOTS), st.sampled_from(WRONG))
def test_a_damaged_policy_loads_whole_or_gives_placed_errors(spot, wrong):
    text = EVERY_FIELD[: spot[0]] + wrong + EVERY_FIELD[spot[1] :]
    try:
        policy = load(text)
    except PolicyError as error:
        for problem in error.problems:
            assert 1 <= problem.origin.line <= text.count("\n")
            assert str(problem).replace("\n  ", "", 1).isprintable()
    else:
        assert meaning(load(dump_policy(policy))) == meaning(policy)
