"""Replaces secrets in a reply, wherever its chunks happen to be cut."""

from collections.abc import Iterable

# Each spelling of a secret with what is shown for it, longest first.
Forms = tuple[tuple[bytes, bytes], ...]


def in_order(forms: Iterable[tuple[bytes, bytes]]) -> Forms:
    return tuple(sorted(forms, key=lambda form: -len(form[0])))


def masked(forms: Forms) -> Forms:
    """For binary formats, in which a length must not change."""
    return tuple((secret, b"*" * len(secret)) for secret, _ in forms)


def scrubbed(forms: Forms, data: bytes) -> bytes:
    for secret, shown in forms:
        data = data.replace(secret, shown)
    return data


def scrubbed_headers(forms: Forms, headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    """A header with a secret in its name is left out."""
    clean = (pair for pair in headers if scrubbed(forms, pair[0]) == pair[0])
    return [(name, scrubbed(forms, value)) for name, value in clean]


class Scrubber:
    def __init__(self, forms: Forms) -> None:
        self._forms = forms
        self._tail = b""

    def widen(self, forms: Forms) -> None:
        self._forms = forms

    def feed(self, data: bytes) -> bytes:
        """Holds back only an ending that could begin a secret, or event streams would stall."""
        data = scrubbed(self._forms, self._tail + data)
        cut = len(data)
        for secret, _ in self._forms:
            at = data.find(secret[0], max(0, len(data) - len(secret) + 1), cut)
            while at >= 0 and not secret.startswith(data[at:]):
                at = data.find(secret[0], at + 1, cut)
            cut = cut if at < 0 else at
        self._tail = data[cut:]
        return data[:cut]

    def finish(self) -> bytes:
        tail, self._tail = self._tail, b""
        return tail
