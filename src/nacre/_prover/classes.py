"""Split a language into classes: the texts that match the same globs. One text stands for each.

This is the subset construction over all the globs at once, in step with the language's own
automaton. A set of characters is a bit mask. Bits 0 to 127 are ASCII, the most readable first;
higher ones are the stretches of Unicode that the globs tell apart.
"""

import string
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache

from nacre._policy.grammar import Chars, Choice, Glob, Repeat, Token
from nacre._prover.budget import Budget

_READABLE = string.ascii_lowercase + string.digits + string.ascii_uppercase + "-_./"
_ASCII = "".join(dict.fromkeys(_READABLE + string.punctuation + " " + bytes(range(128)).decode()))
_BITS = {char: 1 << at for at, char in enumerate(_ASCII)}

# A deterministic automaton from state 0: whether each state accepts, and where characters lead.
Language = Sequence[tuple[bool, Sequence[tuple[int, int]]]]


@lru_cache(maxsize=256)
def ascii_mask(chars: Chars) -> int:
    return sum(bit for char, bit in _BITS.items() if chars.holds(char))


class _Node:
    __slots__ = ("accepts", "children", "free", "moves")

    def __init__(self) -> None:
        self.children: dict[Token, _Node] = {}  # so that globs share their beginnings
        self.moves: list[tuple[int, _Node]] = []
        self.free: tuple[_Node, ...] = ()  # reached without reading a character
        self.accepts: tuple[int, ...] = ()


class _Automaton:
    def __init__(self, globs: Sequence[Glob], budget: Budget) -> None:
        self._budget = budget
        self.kept = 0
        starts = sorted({0x80, *(code for code in _edges(globs) if 0x80 < code <= 0x10FFFF)})
        self.alphabet = _ASCII + "".join(map(_readable, starts, [*starts[1:], 0x110000]))
        self._mask = cache(self._make_mask)
        root = _Node()
        for at, glob in enumerate(globs):
            self._extend(root, glob).accepts += (at,)
        self._numbers: dict[frozenset[_Node], int] = {}
        self._states: list[frozenset[_Node]] = []
        self._moves: dict[int, list[tuple[int, int]]] = {}
        self._state([root])

    def keep(self, entries: int) -> None:
        self.kept += entries
        self._budget.keep(entries)

    def _make_mask(self, step: str | Chars) -> int:
        if isinstance(step, str):
            return 1 << self.alphabet.index(step)
        rest = enumerate(self.alphabet[128:], 128)
        return ascii_mask(step) | sum(1 << at for at, char in rest if step.holds(char))

    def _extend(self, node: _Node, glob: Glob) -> _Node:
        for token in glob:
            for step in token if isinstance(token, str) else (token,):
                node = node.children.get(step) or self._grow(node, step)
        return node

    def _grow(self, node: _Node, step: Token) -> _Node:
        self.keep(3)
        child = node.children[step] = _Node()
        if isinstance(step, Repeat):
            node.free += (child,)
            child.moves.append((self._mask(step.chars), child))
        elif isinstance(step, Choice):
            for branch in step.branches:
                self._extend(node, branch).free += (child,)
        else:
            node.moves.append((self._mask(step), child))
        return child

    def _state(self, pending: list[_Node]) -> int:
        seen = set()
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                pending += node.free
        nodes = frozenset(seen)
        if nodes not in self._numbers:
            self.keep(3 + len(nodes) // 2)
            self._numbers[nodes] = len(self._states)
            self._states.append(nodes)
        return self._numbers[nodes]

    def matches(self, state: int) -> frozenset[int]:
        return frozenset(at for node in self._states[state] for at in node.accepts)

    def moves(self, state: int) -> list[tuple[int, int]]:
        """Disjoint masks that cover the alphabet, each with the state that it leads to."""
        if state not in self._moves:
            targets: dict[int, list[_Node]] = {}
            for node in self._states[state]:
                for mask, child in node.moves:
                    targets.setdefault(mask, []).append(child)
            parts: list[tuple[int, list[_Node]]] = [((1 << len(self.alphabet)) - 1, [])]
            for mask, children in targets.items():
                inside = [(m & mask, nodes + children) for m, nodes in parts if m & mask]
                parts = inside + [(m & ~mask, nodes) for m, nodes in parts if m & ~mask]
            self.keep(len(parts))
            self._moves[state] = [(mask, self._state(nodes)) for mask, nodes in parts]
        return self._moves[state]


def _edges(globs: Iterable[Glob]) -> Iterator[int]:
    """The code points at which a stretch of characters that are treated alike may begin."""
    for token in (token for glob in globs for token in glob):
        if isinstance(token, Choice):
            yield from _edges(token.branches)
        elif not isinstance(token, str):
            for low, high in (token.chars if isinstance(token, Repeat) else token).ranges:
                yield from (ord(low), ord(high) + 1)
        elif not token.isascii():
            yield from (ord(char) + step for char in token for step in (0, 1))


def _readable(start: int, end: int) -> str:
    chars = map(chr, range(start, min(end, start + 256)))
    return next((char for char in chars if char.isalpha()), chr(start))


def classes(globs: Sequence[Glob], language: Language, budget: Budget) -> dict[str, frozenset[int]]:
    """A shortest text of each class, with the positions of the globs that match it."""
    automaton = _Automaton(globs, budget)
    found: dict[frozenset[int], str] = {}
    seen, queue, ended = {(0, 0)}, [(0, 0, "")], set[int]()
    for state, place, text in queue:
        accepts, legal = language[place]
        if accepts and state not in ended:
            ended.add(state)
            found.setdefault(automaton.matches(state), text)
        steps = [
            (both & -both, following, onward)
            for mask, following in automaton.moves(state)
            for allowed, onward in legal
            if (both := mask & allowed) and (following, onward) not in seen
        ]
        for bit, following, onward in sorted(steps):
            if (following, onward) not in seen:
                seen.add((following, onward))
                queue.append((following, onward, text + automaton.alphabet[bit.bit_length() - 1]))
        automaton.keep(len(steps) * (2 + len(text) // 128))
    budget.keep(sum(2 + len(matched) // 2 for matched in found) - automaton.kept)
    return {text: matched for matched, text in found.items()}
