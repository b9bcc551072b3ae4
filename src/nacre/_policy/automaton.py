"""Match one text against many globs in a single pass, with no backtracking.

The globs share one nondeterministic automaton, shaped as a trie. Its deterministic states are built
when first reached and then remembered, so a warm match is one dictionary look-up per character
however many globs there are, and a hostile text costs time linear in its length.
"""

from collections.abc import Iterable

from nacre._hints import Any
from nacre._policy.grammar import Chars, Choice, Glob, Repeat, Token

CACHE_BUDGET = 100_000  # remembered transitions and state members, per set
SEARCH_BUDGET = 20_000  # steps spent on asking whether two globs overlap

# A state maps each character seen so far to the next state. Two keys that are no characters hold
# its own data, because a plain dictionary is the fastest thing to step through.
_State = dict[str, Any]
_NODES = "nodes"
_MATCHES = "matches"


class _Node:
    __slots__ = ("accepts", "children", "classes", "free")

    def __init__(self) -> None:
        self.children: dict[Token, _Node] = {}  # by literal character, or by token for sharing
        self.classes: tuple[tuple[Chars, _Node], ...] = ()
        self.free: tuple[_Node, ...] = ()  # reached without reading a character
        self.accepts: tuple[int, ...] = ()

    def extend(self, glob: Glob) -> "_Node":
        node = self
        for token in glob:
            for step in token if isinstance(token, str) else (token,):
                node = node.children.get(step) or node.grow(step)
        return node

    def grow(self, step: Token) -> "_Node":
        child = self.children[step] = _Node()
        if isinstance(step, Chars):
            self.classes += ((step, child),)
        elif isinstance(step, Repeat):
            self.free += (child,)
            child.classes = ((step.chars, child),)
        elif isinstance(step, Choice):
            for branch in step.branches:
                self.extend(branch).free += (child,)
        return child


class GlobSet:
    def __init__(self, globs: Iterable[Glob]) -> None:
        self._root = _Node()
        for index, glob in enumerate(globs):
            self._root.extend(glob).accepts += (index,)
        self._forget()

    def matches(self, text: str) -> frozenset[int]:
        """The positions of the globs that match the whole text."""
        state = self._start
        for char in text:
            try:
                state = state[char]
            except KeyError:
                state = self._step(state, char)
        found: frozenset[int] = state[_MATCHES]
        return found

    def _forget(self) -> None:
        self._states: dict[frozenset[_Node], _State] = {}
        self._spent = 0
        self._start = self._state(_closure([self._root]))

    def _state(self, nodes: frozenset[_Node]) -> _State:
        state = self._states.get(nodes)
        if state is None:
            matches = frozenset(index for node in nodes for index in node.accepts)
            state = self._states[nodes] = {_NODES: nodes, _MATCHES: matches}
            self._spent += len(nodes) + len(matches)
        return state

    def _step(self, state: _State, char: str) -> _State:
        if self._spent > CACHE_BUDGET:
            self._forget()
        self._spent += 1
        following = state[char] = self._state(_advance(state[_NODES], char))
        return following


def _advance(nodes: Iterable[_Node], char: str) -> frozenset[_Node]:
    reached = []
    for node in nodes:
        if char in node.children:
            reached.append(node.children[char])
        for chars, child in node.classes:
            if chars.holds(char):
                reached.append(child)
    return _closure(reached)


def _closure(pending: list[_Node]) -> frozenset[_Node]:
    seen = set()
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            pending += node.free
    return frozenset(seen)


def overlap(first: Glob, second: Glob) -> bool:
    """Whether some text matches both globs. Past the search budget the answer is yes."""
    roots = _Node(), _Node()
    ends = roots[0].extend(first), roots[1].extend(second)
    pending = [(a, b) for a in _closure([roots[0]]) for b in _closure([roots[1]])]
    seen = set(pending)
    while pending:
        if ends in seen or len(seen) > SEARCH_BUDGET:
            return True
        left, right = pending.pop()
        for char in _landmarks(left) | _landmarks(right):
            rights = _advance([right], char)
            pairs = {(a, b) for a in _advance([left], char) for b in rights} - seen
            seen |= pairs
            pending += pairs
    return False


def _landmarks(node: _Node) -> set[str]:
    """The first character of each stretch of the alphabet that the node can treat differently."""
    marks = {"\0", *(step for step in node.children if isinstance(step, str))}
    for chars, _ in node.classes:
        for low, high in chars.ranges:
            marks |= {low, chr(min(ord(high) + 1, 0x10FFFF))}
    return marks
