"""The prover against exhaustive search with the supervisor's own code, in both directions."""

import os
import sys
from collections import Counter
from itertools import chain, product

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from nacre._policy.automaton import GlobSet
from nacre._policy.globs import path_glob
from nacre._policy.target import TargetError, canonical_target
from nacre._prover import languages
from nacre._prover.budget import Budget
from nacre._prover.classes import classes
from nacre._prover.risk import assess
from tests.prover.sides import EXCEEDS, WITHIN, Oracle, check, side
from tests.prover.worlds import WORLDS, pair

seeded = settings(
    derandomize=True,
    phases=[Phase.generate],  # a seed does not shrink
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("NACRE_PROVER_PAIRS", 12)),
    suppress_health_check=list(HealthCheck),
)


@pytest.mark.parametrize("name", WORLDS)
def test_the_verdict_is_that_of_exhaustive_search(name):
    world, actions = WORLDS[name]
    verdicts = Counter()

    @seeded
    @given(st.randoms(use_true_random=True))
    def agree(random):
        one, other = pair(world, random)
        for candidate, boundary in ((one, other), (other, one)):
            answer = check(candidate, boundary)
            excess = filter(Oracle(candidate, boundary).exceeds, actions())
            beyond = next(excess, None)
            verdicts[answer.result] += 1
            assert not answer.undecided
            if beyond or name != "mixed":
                assert answer.result == (EXCEEDS if beyond else WITHIN), beyond
            if beyond:
                check_risks(boundary, candidate, chain([beyond], excess))

    agree()
    assert min(verdicts[WITHIN], verdicts[EXCEEDS]) >= 2


def check_risks(old, new, gains):
    """A gain of a real program is found. It is a risk, unless some program had it before."""
    risks, gained = assess(old, new, timeout=100)
    if gained.findings and risks:
        return
    rules = tuple(rule for rule in old.policy.rules if rule.binaries or rule.any_program)
    anyone = Oracle(new, old._replace(policy=old.policy._replace(rules=rules)))
    for gain in (gain for gain in gains if gain.programs is not None):
        assert gained.findings, gain
        assert anyone.theirs.at(gain._replace(programs=None)), gain
        assert not anyone.exceeds(gain, gain._replace(programs=None)), gain


FILES = ["w/a", "w/.env", "w/k/a", "w/k/b.pem", "w/k/k/a", "d/a", "d/k/a", "d/k/b.pem", "e"]
DENIES = ["a", ".env", ".e*", "./a", "k", "k/a", "k/*", "k/**", "*.pem", "*/a", "**/k/a", "{a,k}"]
DENIES += ["@/d", "@/d/k", "@/*/a", "@/**/a", "@/w/k", "@/?/k/*.pem"]


@pytest.mark.skipif(sys.platform != "linux", reason="the finder of denied files is a run's")
def test_no_file_shows_that_the_boundary_would_hide(tmp_path):
    from nacre._workspace.deny import hide_denied
    from nacre._workspace.paths import within_any
    from nacre._workspace.view import Mount, View

    root, verdicts = str(tmp_path), Counter()
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    def world(dice):
        def some(name, options, *counts):
            picked = dice.some(name, lambda dice: dice.pick("path", *options), *counts)
            return [path.replace("@", root) for path in picked]

        folders = "@", "@/d", "@/d/k", "@/e", "@/w/k"
        fields = {name: some(name, folders, 0, 1, 2) for name in ("read_only", "read_write")}
        fields["deny"] = some("deny", DENIES, 0, 1, 2, 3)
        fields["include_workdir"] = dice.pick("work", True, True, False)
        return side({"version": 1, "filesystem_policy": fields})

    def uses(policy):
        grants = [(grant.path, grant.writable) for grant in policy.paths]
        grants += [(f"{root}/w", True)] * policy.include_workdir
        view = View(tuple(Mount("user", path, path, write) for path, write in grants), "/home", ())
        denied = hide_denied(view, policy.hidden, f"{root}/w", {}, []).denied
        return {
            (name, write)
            for name, (path, writable), write in product(FILES, grants, (False, True))
            if write <= writable and within_any(f"{root}/{name}", [path])
            if not within_any(f"{root}/{name}", denied)
        }

    @settings(seeded, max_examples=seeded.max_examples * 4)
    @given(st.randoms(use_true_random=True))
    def agree(random):
        sides = pair(world, random)
        for (ours, theirs), workdir in product((sides, sides[::-1]), (None, f"{root}/w")):
            verdicts[result := check(ours, theirs, workdir=workdir).result] += 1
            assert result != WITHIN or uses(ours.policy) <= uses(theirs.policy)

    agree()
    assert min(verdicts[WITHIN], verdicts[EXCEEDS]) >= 10


def accepts(language, text):
    from nacre._prover.classes import ascii_mask

    state = 0
    for char in text:
        bit = ascii_mask(languages.one_of(char))
        state = next((to for mask, to in language[state][1] if mask & bit), None)
        if state is None:
            return False
    return language[state][0]


def is_canonical(path):
    try:
        return canonical_target(path.encode(), True).path == path
    except TargetError:
        return False


def test_the_language_of_paths_is_exactly_the_canonical_ones():
    pieces = ["/", ".", "a", "%2F", "%20", "%", ";"]
    paths = ["/" + "".join(parts) for size in range(6) for parts in product(pieces, repeat=size)]
    paths += [f"/{chr(code)}" for code in range(128)]
    paths += [f"/{dot}%{code:02X}" for code in range(256) for dot in ("", ".")] + ["/%2f", "a"]
    assert [p for p in paths if accepts(languages.REQUEST_PATH, p) != is_canonical(p)] == []


PIECES = ["a", "é", "/", "*", "/**/", "/**", "?", "[!a]", "[b-ü]", "{a,b/}", "\\*"]
TEXTS = ["".join(chars) for size in range(5) for chars in product("abé/*ÿ", repeat=size)]


@seeded
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=4).map("".join), max_size=4))
def test_every_text_falls_in_a_class_whose_witness_is_true(patterns):
    globs = list(map(path_glob, patterns))
    found, real = classes(globs, languages.ANY_TEXT, Budget(100)), GlobSet(globs)
    assert {text: real.matches(text) for text in found} == found
    assert set(map(real.matches, TEXTS)) <= set(found.values())
