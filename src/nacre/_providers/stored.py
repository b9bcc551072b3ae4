"""Reads a login that a client keeps in a JSON file on the host. It is never written."""

import os
import stat
import time

from nacre._providers.profile import Stored

MAX_STORED_BYTES = 2**20


class StoredValue:
    """Calling it gives the value, or nothing. The file is parsed again when it has changed."""

    def __init__(self, stored: Stored) -> None:
        self._stored = stored
        self._seen: tuple[int, ...] = ()
        self._document: object = None
        self.fault = ""  # why there is no value

    def __call__(self) -> str:
        value = self._field(self._stored.field)
        return value if isinstance(value, str) else ""

    def expired(self) -> bool:
        when = self._stored.expires and self._field(self._stored.expires)
        return isinstance(when, int | float) and 0 < when < time.time() * 1000

    def _field(self, dotted: str) -> object:
        try:
            self._load()
        except (OSError, ValueError, RecursionError) as error:
            self.fault = getattr(error, "strerror", "not a JSON file of at most 1 MiB")
            return None
        self.fault = f"it has no {dotted}"
        value = self._document
        for key in dotted.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def _load(self) -> None:
        info = os.stat(self._stored.file)
        seen = (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)
        if seen == self._seen:
            return
        if not stat.S_ISREG(info.st_mode) or info.st_size > MAX_STORED_BYTES:
            raise ValueError
        import json

        with open(self._stored.file, "rb") as file:
            self._document, self._seen = json.loads(file.read(MAX_STORED_BYTES)), seen
