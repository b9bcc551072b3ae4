import pytest

from nacre._policy import automaton, globs
from nacre._policy.automaton import GlobSet, overlap
from nacre._policy.grammar import EVERYTHING, PATH, GlobError, parse


def matching(glob, texts):
    matcher = GlobSet([glob])
    return [text for text in texts if matcher.matches(text)]


@pytest.mark.parametrize(
    ("pattern", "hits", "misses"),
    [
        ("/a", ["/a"], ["/A", "/a/", "/ab", "/x/a"]),
        ("/a/*", ["/a/b", "/a/"], ["/a", "/a/b/", "/a/b/c"]),
        ("/a/**", ["/a/", "/a/b", "/a/b/c"], ["/a", "/ab"]),
        ("/a/**/z", ["/a/z", "/a/b/c/z"], ["/az", "/a/bz"]),
        ("**/z", ["/z", "/a/b/z"], ["/az"]),
        ("/**", ["/", "/a/b"], [""]),
        ("**", ["/", "/a/b"], []),
        ("/a**", ["/a", "/ab"], ["/ab/c"]),
        ("/***", ["/a"], ["/a/b"]),
        ("/a/*/z", ["/a/.x/z", "/a/b%2Fc/z"], ["/a/b/c/z"]),
        ("*", ["a"], ["/", "/a"]),
        ("", [""], ["/", "/a"]),
        ("/a?c", ["/abc", "/a.c"], ["/ac", "/a/c"]),
        ("/[a-c]", ["/a", "/c"], ["/d", "/-", "/ab"]),
        ("/[a-]", ["/a", "/-"], ["/b"]),
        ("/[]a]", ["/]", "/a"], ["/b"]),
        ("/a[!x]b", ["/ayb", "/a/b"], ["/axb"]),
        ("/[^x]", ["/y"], ["/x"]),
        ("/v{1,2}/x", ["/v1/x", "/v2/x"], ["/v3/x", "/v{1,2}/x"]),
        ("/a{,/**}", ["/a", "/a/b/c"], ["/ab"]),
        ("/{a,b{1,2}}", ["/a", "/b2"], ["/b", "/a1"]),
        (r"/a\*", ["/a*"], ["/ab"]),
        ("/a.+(b)", ["/a.+(b)"], ["/axxb"]),
    ],
)
def test_request_paths(pattern, hits, misses):
    assert matching(globs.path_glob(pattern), hits + misses) == hits


@pytest.mark.parametrize(
    ("pattern", "hits", "misses"),
    [
        ("ex.com", ["ex.com", "EX.com"], ["a.ex.com", "ex.com.", "exxcom", "ex.com.evil.org"]),
        ("EX.com", ["ex.com"], ["x.com"]),
        ("*.ex.com", ["a.ex.com", "A.EX.COM"], ["ex.com", "a.b.ex.com", "a.ex.com.", "aex.com"]),
        ("**.ex.com", ["a.ex.com", "a.b.ex.com"], ["ex.com", "aex.com"]),
        ("*-API.ex.com", ["eu-api.ex.com"], ["a.b-api.ex.com", "api.ex.com"]),
        ("*.s3.*.ex.com", ["b.s3.eu.ex.com"], ["b.s3.ex.com", "b.s3.eu.1.ex.com"]),
        ("db?.ex.com", ["db?.ex.com"], ["db1.ex.com"]),
        ("db?*.ex.com", ["db1.ex.com"], ["db.ex.com"]),
    ],
)
def test_hosts(pattern, hits, misses):
    assert [host for host in hits + misses if globs.host_matches(pattern, host)] == hits


@pytest.mark.parametrize(
    ("pattern", "hits", "misses"),
    [
        ("*", ["a", "a/b", ""], ["a.b"]),
        ("**", ["", "a.b", "a/b\n"], []),
        ("1.*", ["1.2", "1."], ["1.2.3", "1"]),
        ("gh.**", ["gh.a.b"], ["gh"]),
        ("a.**.z", ["a.b.z", "a.b.c.z"], ["a.z"]),
        ("v?", ["v1", "vé"], ["v.", "V1"]),
    ],
)
def test_query_values(pattern, hits, misses):
    assert matching(globs.value_glob(pattern), hits + misses) == hits


@pytest.mark.parametrize(
    ("pattern", "hits", "misses"),
    [
        ("/usr/bin/curl", ["/usr/bin/curl"], ["/usr/bin/Curl", "/usr/bin/curl2", "curl"]),
        (
            "/usr/bin/python3.*",
            ["/usr/bin/python3.11"],
            ["/usr/bin/python3", "/usr/bin/python3./x"],
        ),
        ("/opt/*", ["/opt/a"], ["/opt/a/b"]),
        ("/opt/**/node", ["/opt/node", "/opt/a/b/node"], ["/opt/a/xnode"]),
        ("/**", ["/a", "/a/b/c"], [""]),
        ("/usr/bin/[", ["/usr/bin/["], ["/usr/bin/a"]),
        ("/bin/{a,b}", ["/bin/{a,b}"], ["/bin/a"]),
        ("/*/{a,b}", ["/bin/a"], ["/bin/{a,b}"]),
    ],
)
def test_binaries(pattern, hits, misses):
    assert matching(globs.binary_glob(pattern), hits + misses) == hits


@pytest.mark.parametrize(
    ("pattern", "hits", "misses"),
    [
        ("", ["/", "/a/b"], []),
        ("**", ["/", "/a/b"], []),
        ("/**", ["/", "/a/b"], []),
        ("/v1/**", ["/v1", "/v1/", "/v1/a/b"], ["/v10", "/"]),
        ("/v*/**", ["/v*/a"], ["/v1/a"]),
        ("/v1/*", ["/v1/a", "/v1/a/b"], ["/v1"]),
        ("/v{1,2}", ["/v{1,2}"], ["/v1"]),
        ("/a[", ["/a["], ["/a"]),
    ],
)
def test_an_endpoint_path_selects_in_its_own_dialect(pattern, hits, misses):
    assert [path for path in hits + misses if globs.selects_path(pattern, path)] == hits


@pytest.mark.parametrize(
    ("malformed", "valid"),
    [
        ("/[a", "/[a]"),
        ("/[z-a]", "/[a-z]"),
        ("/{a", "/{a}"),
        ("/a}", "/a[}]"),
        ("/a\\", "/a\\\\"),
        pytest.param("{" * 9 + "}" * 9, "{" * 8 + "}" * 8, id="nesting"),
        pytest.param("a" * 4097, "a" * 4096, id="length"),
    ],
)
def test_a_malformed_pattern_matches_what_the_caller_chooses(malformed, valid):
    assert parse(valid, PATH)
    with pytest.raises(GlobError):
        parse(malformed, PATH)
    texts = [malformed, "/a"]
    assert matching(globs.path_glob(malformed), texts) == []
    assert matching(globs.path_glob(malformed, EVERYTHING), texts) == texts


def test_a_set_names_every_pattern_that_matches():
    matcher = GlobSet(map(globs.path_glob, ["/a/*", "/a/**", "/a/b", "/a/b", "/c"]))
    assert matcher.matches("/a/b") == {0, 1, 2, 3}
    assert matcher.matches("/a/b/c") == {1}
    assert matcher.matches("/d") == set()


def test_a_pattern_that_would_stall_a_backtracking_matcher():
    near = "/" + "a" * 4000
    assert matching(globs.path_glob("/" + "*a" * 30 + "b"), [near, near + "b"]) == [near + "b"]


def test_answers_hold_when_the_cache_is_dropped_in_mid_match(monkeypatch):
    monkeypatch.setattr(automaton, "CACHE_BUDGET", 5)
    hit, miss = "/abc/def/ghi/z", "/abc/def/ghi/y"
    assert matching(globs.path_glob("/**/z"), [hit, miss, hit]) == [hit, hit]


@pytest.mark.parametrize(
    ("pattern", "near", "apart"),
    [
        ("/a/*", "/*/b", "/*/b/c"),
        ("/a/**", "/**/z", "/b/**"),
        ("/[a-m]", "/[m-z]", "/[n-z]"),
        ("/[!a]", "/?", "/a"),
        ("/{a,b}", "/{b,c}", "/{c,d}"),
    ],
)
def test_overlap(pattern, near, apart):
    glob = globs.path_glob(pattern)
    assert overlap(glob, globs.path_glob(near))
    assert not overlap(glob, globs.path_glob(apart))
