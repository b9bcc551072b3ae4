"""Seeded cases, and ways to damage and cut bytes.

`NACRE_FUZZ=SEED` runs other cases, and 25 times as many; `NACRE_FUZZ=SEED:TIMES` says how many.
"""

import os
from itertools import pairwise
from random import Random

_SEED, _, _TIMES = os.environ.get("NACRE_FUZZ", "0:1").partition(":")


def cases(count):
    """A generator of its own for each case, so that one does not depend on those before it."""
    return (Random(f"{_SEED}/{number}") for number in range(count * int(_TIMES or 25)))


def some(random, parts, most):
    return parts[0][:0].join(random.choices(parts, k=random.randint(0, most)))


def mutated(random, data, words=(b"\0", b"\xff")):
    """One to three changes: a bit, a byte, one of `words`, or a stretch dropped or repeated."""
    for _ in range(random.choice((1, 1, 2, 3))):
        at, other = random.randint(0, len(data)), random.randint(0, len(data))
        size, word = random.choice((1, 1, 2, 4, 20)), random.choice(words)
        flipped = bytes(byte ^ 1 << random.randrange(8) for byte in data[at : at + 1])
        changes = [(flipped, 1), (random.randbytes(1), 1), (word, 0), (word, 0), (word, len(word))]
        new, dropped = random.choice([*changes, (b"", size), (data[other : other + size], 0)])
        data = data[:at] + new + data[at + dropped :]
    return data


def cut(random, data, most=4):
    places = {random.randint(0, len(data)) for _ in range(random.randint(0, most))}
    return [data[start:end] for start, end in pairwise(sorted({0, *places, len(data)}))]
