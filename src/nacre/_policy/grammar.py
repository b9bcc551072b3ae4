"""The one glob grammar: a pattern becomes a sequence of four kinds of token.

Dialects differ only in how they are parsed. Whatever consumes a `Glob`, be it the matcher or a
prover, needs to know nothing about separators or `**`.
"""

from nacre._hints import NamedTuple

MAX_LENGTH = 4096
MAX_NESTING = 8


class GlobError(ValueError):
    """The pattern is malformed."""


class Chars(NamedTuple):
    """One character inside the inclusive ranges or, if negated, outside them."""

    ranges: tuple[tuple[str, str], ...]
    negated: bool

    def holds(self, char: str) -> bool:
        return any(low <= char <= high for low, high in self.ranges) != self.negated


class Repeat(NamedTuple):
    """Any run of such characters, possibly empty."""

    chars: Chars


class Choice(NamedTuple):
    branches: tuple["Glob", ...]


Token = str | Chars | Repeat | Choice  # a string stands for itself
Glob = tuple[Token, ...]

ANY_CHAR = Chars((), negated=True)
EVERYTHING: Glob = (Repeat(ANY_CHAR),)
NOTHING: Glob = (Choice(()),)
_ANY_FOLDERS = Choice(((), (*EVERYTHING, "/")))


class Dialect(NamedTuple):
    separator: str
    wild: Chars  # what `?` and `*` take
    extended: bool  # braces and backslash escapes


PATH = Dialect("/", Chars((("/", "/"),), negated=True), extended=True)
DOTTED = Dialect(".", Chars(((".", "."),), negated=True), extended=True)
SHELL = Dialect("/", ANY_CHAR, extended=False)


def parse(pattern: str, dialect: Dialect) -> Glob:
    if len(pattern) > MAX_LENGTH:
        raise GlobError(f"it is longer than {MAX_LENGTH} characters")
    return _Parser(pattern, dialect).sequence(depth=0, segment_start=True)


class _Parser:
    def __init__(self, pattern: str, dialect: Dialect) -> None:
        self.pattern = pattern
        self.dialect = dialect
        self.at = 0

    def peek(self) -> str:
        return self.pattern[self.at : self.at + 1]

    def take(self, missing: str) -> str:
        char = self.peek()
        if not char:
            raise GlobError(missing)
        self.at += 1
        return char

    def ended(self, depth: int) -> bool:
        return self.peek() in (("", ",", "}") if depth else ("",))

    def sequence(self, depth: int, segment_start: bool) -> Glob:
        tokens: list[Token] = []
        while not self.ended(depth):
            token = self.token(depth, segment_start)
            segment_start = token in (self.dialect.separator, _ANY_FOLDERS)
            if isinstance(token, str) and tokens and isinstance(tokens[-1], str):
                tokens[-1] += token
            else:
                tokens.append(token)
        return tuple(tokens)

    def token(self, depth: int, segment_start: bool) -> Token:
        char = self.pattern[self.at]
        self.at += 1
        if char == "*":
            return self.stars(depth, segment_start)
        if char == "?":
            return self.dialect.wild
        if char == "[":
            return self.char_class()
        if self.dialect.extended:
            if char == "\\":
                return self.take("it ends in a lone backslash")
            if char == "{":
                return self.choice(depth + 1, segment_start)
            if char == "}":
                raise GlobError("a } has no {")
        return char

    def stars(self, depth: int, segment_start: bool) -> Token:
        count = 1
        while self.peek() == "*":
            count += 1
            self.at += 1
        separator = self.dialect.separator
        if count != 2 or not segment_start or not (self.ended(depth) or self.peek() == separator):
            return Repeat(self.dialect.wild)
        # `/a/**/z` matches `/a/z`, while `a.**.z` does not match `a.z`.
        if self.peek() == "/":
            self.at += 1
            return _ANY_FOLDERS
        return Repeat(ANY_CHAR)

    def char_class(self) -> Chars:
        negated = self.peek() in ("!", "^")
        self.at += negated
        ranges: list[tuple[str, str]] = []
        while not ranges or self.peek() != "]":  # a leading ] is a member
            low = high = self.take("a [ has no ]")
            if self.peek() == "-" and not self.pattern.startswith("-]", self.at):
                self.at += 1
                high = self.take("a [ has no ]")
            if high < low:
                raise GlobError(f"the range {low}-{high} runs backwards")
            ranges.append((low, high))
        self.at += 1
        return Chars(tuple(ranges), negated)

    def choice(self, depth: int, segment_start: bool) -> Choice:
        if depth > MAX_NESTING:
            raise GlobError(f"braces nest more than {MAX_NESTING} deep")
        branches = [self.sequence(depth, segment_start)]
        while self.take("a { has no }") == ",":
            branches.append(self.sequence(depth, segment_start))
        return Choice(tuple(branches))
