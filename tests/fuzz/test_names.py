"""DNS queries, request paths and globs, each against a second reading of it."""

import ipaddress
import posixpath
import re
from itertools import product
from urllib.parse import parse_qs, unquote_to_bytes

import dns.message
import dns.name

from nacre._policy.automaton import GlobSet
from nacre._policy.globs import path_glob, value_glob
from nacre._policy.grammar import PATH, GlobError, parse
from nacre._policy.target import TargetError, canonical_target, fits_canonical_path, parse_query
from nacre._prover import languages
from nacre._prover.budget import Budget
from nacre._prover.classes import classes
from nacre._sandbox.dns import Names
from tests.fuzz.cases import cases, mutated, some

LABELS = (b"\1a", b"\3ApI", b"\x09localhost", b"\3a.b", b"\2_-", b"\x3f" + b"x" * 63, b"\1\xc0")


def test_a_query_gets_a_reply_that_dnspython_reads_or_none():
    names, given = Names(), 0
    for random in cases(1500):
        kind = random.choice((b"\0\1\0\1", b"\0\1\0\1", b"\0\x1c\0\1", b"\0\1\0\3"))
        query = b"id\1\0\0\1" + bytes(6) + some(random, LABELS, 9) + b"\0" + kind
        if random.random() < 0.6:
            query = mutated(random, query, (b"\0", b"\xc0\x0c", b"\x40", *LABELS))[:512]
        if (reply := names.answer(query)) is None:
            assert len(query) < 12 or query[2] & 0x80, query
            continue
        read = dns.message.from_wire(reply)
        assert reply[:2] == query[:2] and reply[2] & 0x80 and len(reply) <= 512, query
        for records in read.answer:
            asked, _ = dns.name.from_wire(query, 12)
            name, address = asked.to_text(True).lower(), ipaddress.ip_address(records[0].address)
            assert records.name == asked, query
            if asked.labels[-2].lower() == b"localhost":
                assert address.is_loopback, query
            else:
                assert names.name_of(address.packed) == name, query
                assert address in ipaddress.ip_network("198.18.0.0/15")
            given += 1
    assert given > 50


PARTS = (
    b"/ / / a b . .. %2e %2E %2f %25 %61 %3b %3f %23 %5c \\ % ; ? & = + | %c3%a9 %ff %00".split()
)


def test_a_canonical_path_means_what_was_asked_and_nothing_else():
    passed = 0
    for random in cases(4000):
        raw, slash = b"/" + some(random, PARTS, 8), random.random() < 0.3
        raw = mutated(random, raw, PARTS) if random.random() < 0.3 else raw
        try:
            path, query, authority = canonical_target(raw, slash)
        except TargetError:
            continue
        passed += 1
        assert authority is None and query == (raw.decode().split("?", 1)[1:] or [None])[0], raw
        assert canonical_target(b"http://h" + raw, slash) == (path, query, "h"), raw  # the slow way
        assert canonical_target(path.encode(), slash).path == path and fits_canonical_path(path)
        assert re.fullmatch(r"(/([\w.~!$&'()*+,=:@-]|%[0-9A-F]{2})+)*/?", path, re.ASCII), raw
        assert not {b".", b".."} & set(unquote_to_bytes(path).split(b"/")), raw
        assert slash or "%2F" not in path, raw
        written = [unquote_to_bytes(name).split(b";")[0] for name in raw.split(b"?")[0].split(b"/")]
        meant = posixpath.normpath(b"/." + b"/".join(n.replace(b"/", b"\0") for n in written))
        sent = unquote_to_bytes(path.replace("%2F", "%00"))
        assert (sent.removesuffix(b"/") or b"/") == meant, raw
        assert parse_query(query) == parse_qs(query or "", True, errors="strict"), raw
    assert passed > 500


def pattern(random, separator, depth=2):
    """A glob, and a regular expression that is built beside it and not from it."""
    one = f"[^{separator}]"
    pieces = [("a", "a"), ("b", "b"), (separator, re.escape(separator)), ("?", one)]
    pieces += [("b*", f"b{one}*"), ("a**", f"a{one}*"), ("[a-b]", "[ab]"), ("[!a]", "[^a]")]
    pieces += [("[]*]", r"[]*]"), ("\\*", r"\*"), ("[^*-a]", r"[^*-a]")]
    pieces += [("/**/", "/(.*/)?") if separator == "/" else (".**.", r"\..*\.")]
    chosen = random.choices(pieces, k=random.randint(0, 3))
    if depth and random.random() < 0.5:
        globs, regexes = zip(*(pattern(random, separator, depth - 1) for _ in "ab"), strict=True)
        choice = "{" + ",".join(globs) + "}", "(" + "|".join(regexes) + ")"
        chosen.insert(random.randint(0, len(chosen)), choice)
    return "".join(glob for glob, _ in chosen), "".join(regex for _, regex in chosen)


def test_the_matcher_and_the_prover_agree_with_regular_expressions():
    for random in cases(60):
        separator, make = random.choice((("/", path_glob), (".", value_glob)))
        pairs = [pattern(random, separator) for _ in range(3)]
        globs, regexes = [make(g) for g, _ in pairs], [re.compile(r, re.S) for _, r in pairs]
        matcher, found = GlobSet(globs), classes(globs, languages.ANY_TEXT, Budget(100))
        texts = ["".join(t) for size in range(5) for t in product("ab*" + separator, repeat=size)]
        for text in (*texts, *found):
            expected = {number for number, regex in enumerate(regexes) if regex.fullmatch(text)}
            assert matcher.matches(text) == found.get(text, expected) == expected, (pairs, text)
            assert expected in found.values(), (pairs, text)


def test_no_glob_blows_up():
    """Any of these would hold a matcher that backtracks, or expands braces, past the time limit."""
    parts = ["*a", "/**/", "{a,*}", "{,a}", "?", "[a-z]", "{", "}", ",", "[", "]", "\\", "-", "é"]
    for random in cases(40):
        text = some(random, parts[: random.choice((6, 14))], 6) * random.choice((1, 40)) + "!"
        try:
            glob = parse(text, PATH)
        except GlobError:
            glob = path_glob(text)
        assert not GlobSet([glob]).matches(some(random, ["a", "a", "a", "/"], 300)), text
