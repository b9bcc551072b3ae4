from itertools import product

import pytest

from nacre._policy.target import TargetError, canonical_target, parse_query


@pytest.mark.parametrize(
    ("raw", "path"),
    [
        (b"/", "/"),
        (b"/a/b/", "/a/b/"),
        (b"/a//b/../%63;v=1", "/a/c"),
        (b"//a///b", "/a/b"),
        (b"//", "/"),
        (b"/a//", "/a/"),
        (b"/a/./b/.", "/a/b/"),
        (b"/a/b/..", "/a/"),
        (b"/a/%2e%2E/b", "/b"),
        (b"/a/..;x/b", "/b"),
        (b"/a%3Bx/b", "/a/b"),
        (b"/a/.../.b", "/a/.../.b"),
        (b"/%7e%41", "/~A"),
        (b"/caf%c3%a9%20x", "/caf%C3%A9%20x"),
        (b"/%252e%252e/%252F", "/%252e%252e/%252F"),
        (b'/a\\b"[|]', "/a%5Cb%22%5B%7C%5D"),
        (b"/a%3fb%23", "/a%3Fb%23"),
        (b"/-._~!$&'()*+,=:@", "/-._~!$&'()*+,=:@"),
    ],
)
def test_canonical_paths(raw, path):
    assert canonical_target(raw, False) == (path, None, None)


@pytest.mark.parametrize(
    ("raw", "target"),
    [
        (b"/a/b/..?x", ("/a/", "x", None)),
        (b"/a?", ("/a", "", None)),
        (b"/a?x=%2f/../&y=?", ("/a", "x=%2f/../&y=?", None)),
        (b"/a/../b?x=%c3%a9", ("/b", "x=%c3%a9", None)),
        (b"HTTP://h.example:8080/a/../b?q", ("/b", "q", "h.example:8080")),
        (b"https://h.example?q", ("/", "q", "h.example")),
    ],
)
def test_query_and_authority_are_set_aside_unchanged(raw, target):
    assert canonical_target(raw, False) == target


@pytest.mark.parametrize(
    ("refused", "accepted", "why"),
    [
        (b"*", b"/*", "neither a path"),
        (b"", b"/", "neither a path"),
        (b"ftp://h/a", b"http://h/a", "neither a path"),
        (b"http://user@h/a", b"http://h/user@", "no user"),
        (b"/a#b", b"/a%23b", "a #"),
        (b"/a?b#c", b"/a?b%23c", "a #"),
        (b"/a b", b"/a%20b", "a space"),
        (b"/a\n", b"/a", "control"),
        (b"/a\x7f", b"/a~", "control"),
        ("/é".encode(), b"/%C3%A9", "non-ASCII"),
        (b"/a%00", b"/a%2500", "encoded control"),
        (b"/a%0d%0a", b"/a?%0d%0a", "encoded control"),
        (b"/a%7f", b"/a%7e", "encoded control"),
        (b"/a%2", b"/a%20", "malformed"),
        (b"/a%zz", b"/a%25zz", "malformed"),
        (b"/a?b=%", b"/a?b=%25", "malformed"),
        (b"/a?b=%ff", b"/a?b=%c3%bf", "UTF-8"),
        (b"/..", b"/a/..", "above the root"),
        (b"/a/%2e%2e/../b", b"/a/%2e/../b", "above the root"),
        (b"/a%2fb", b"/a/b", "allow_encoded_slash"),
        pytest.param(b"/" + b"a" * 4096, b"/" + b"a" * 4095, "longer", id="long"),
        pytest.param(b"/" + b"|" * 1366, b"/" + b"|" * 1365, "longer", id="long once encoded"),
    ],
)
def test_refused_targets(refused, accepted, why):
    assert canonical_target(accepted, False).path.startswith("/")
    with pytest.raises(TargetError, match=why):
        canonical_target(refused, False)


def test_the_shortcut_for_canonical_targets_agrees_with_the_long_way():
    def outcome(raw):
        try:
            return canonical_target(raw, False)[:2]
        except TargetError:
            return None

    tails = (bytes(chars) for size in range(6) for chars in product(b"/.a?%2", repeat=size))
    assert [t for t in tails if outcome(b"/" + t) != outcome(b"http://h/" + t)] == []


@pytest.mark.parametrize("raw", [b"/a/..%2Fb", b"/a%2F..", b"/a%2f.%2fb", b"/a/%2e%2e%2f"])
def test_an_allowed_encoded_slash_cannot_hide_a_dot_segment(raw):
    assert canonical_target(b"/a/x..%2fb", True).path == "/a/x..%2Fb"
    with pytest.raises(TargetError, match="dot segment"):
        canonical_target(raw, True)


@pytest.mark.parametrize(
    ("query", "values"),
    [
        (None, {}),
        ("a=1&b=2&a=3", {"a": ["1", "3"], "b": ["2"]}),
        ("bare&&empty=", {"bare": [""], "empty": [""]}),
        ("a=b=c;d=e", {"a": ["b=c;d=e"]}),
        ("%61+b=x+%2B%26%C3%A9", {"a b": ["x +&é"]}),
    ],
)
def test_queries(query, values):
    assert parse_query(query) == values
