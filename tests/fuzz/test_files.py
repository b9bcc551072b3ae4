"""Damaged policies and profiles load whole, or are refused with a place."""

import re
from pathlib import Path

import pytest

from nacre._policy.dump import dump_policy
from nacre._policy.load import load_policy, parse_policy
from nacre._policy.model import PolicyError
from nacre._providers.load import load_profile
from tests.fuzz.cases import cases, mutated
from tests.policy.build import EVERY_FIELD, meaning
from tests.samples import samples

ROOT = Path(__file__).parents[2]
WORDS = (
    *rb"&a *a <<: !!binary !x ? | > --- ... %YAML %TAG [ ] { } , : - # ' \ ** [z-a]".split(),
    *(b"\n", b"\r", b"\t", b"\0", b'"', b"\xef\xbb\xbf", b"\xc2\x85", b"\xe2\x80\xa8", b"\xff"),
)
VALUES = (
    *rb"""null [] {} [[]] [null] [{}] {a:} true 0 -1 65536 1e999 .nan 0x 0o9 1_0 "" "*" "**" / //
    "\ud800" "\0" "\n" "\e" "\U00110000" "{a" "[" "a/../b" "::" "[::1]" "::ffff:0:0/96" 1.2.3.4/33
    "fe80::1%a" 0.0.0.0/0 "*.*" "http://[" "https://a:b" "{{" "{{a}}" "%" "(" 99999999999999999999s
    1h mcp graphql websocket json-rpc rest tcp skip sigv4 query path basic""".split(),
    *(b"9" * 5000, b"0x" + b"f" * 5000, b"[" * 200, "²".encode(), "İ.ß".encode(), b"a." * 200),
)
ORIGINALS = {
    "our policies": lambda: [EVERY_FIELD.encode()] * 8 + ours("examples", b"network_policies:"),
    "our profiles": lambda: (
        ours("src/nacre/_providers/profiles") + ours("examples", b"display_name")
    ),
    "sample policies": lambda: [path.read_bytes() for path in samples("policies/*.yaml").values()],
    "sample profiles": lambda: [
        path.read_bytes() for path in samples("profiles/*/*.yaml").values()
    ],
}


def ours(folder, word=b""):
    texts = [path.read_bytes() for path in sorted((ROOT / folder).rglob("*.yaml"))]
    return [text for text in texts if word in text]


def damaged(random, text, other):
    if random.random() < 0.25:
        return mutated(random, text, WORDS)
    for _ in range(random.choice((1, 1, 2))):
        spots = list(re.finditer(rb"(?<=[:-] )[^\s{\[][^\n,}]*|(?<=: )\[.*\]", text))
        lines = text.splitlines(keepends=True)
        if spots and random.random() < 0.7:
            start, end = random.choice(spots).span()
            value = random.choice((*VALUES, *(spot[0] for spot in random.choices(spots, k=15))))
            text = text[:start] + value + text[end:]
        else:  # a line is dropped, or one comes from another file at the same depth
            at = random.randrange(len(lines))
            indent = re.match(rb" *", lines[at])[0]
            new = indent + random.choice(other.splitlines()).lstrip() + b"\n" + lines[at]
            text = b"".join([*lines[:at], random.choice((b"", new)), *lines[at + 1 :]])
    return text


@pytest.mark.parametrize("kind", ORIGINALS)
def test_a_damaged_file_loads_or_is_refused_with_a_place(kind, tmp_path):
    originals = [re.sub(rb"(?m)^ *#.*\n", b"", text) for text in ORIGINALS[kind]()]
    path, loaded = tmp_path / "damaged.yaml", 0
    for random in cases(150):
        path.write_bytes(text := damaged(random, *random.choices(originals, k=2)))
        try:
            found, problems = (load_policy if "policies" in kind else load_profile)(str(path))
        except PolicyError as error:
            found, problems = None, error.problems
            assert problems
        for problem in problems:
            lines = len(text.decode(errors="replace").splitlines()) + 1
            assert problem.origin.source == str(path) and 1 <= problem.origin.line <= lines
            assert str(problem).replace("\n  ", "", 1).isprintable()
        if found and "policies" in kind:
            first, again = meaning(found), meaning(parse_policy(dump_policy(found), "dump")[0])
            assert again == first or repr(again) == repr(first)  # NaN equals nothing
        loaded += bool(found)
    assert loaded > 5
