"""Those attached to a main process. Once it has ended, its output waits a while for them."""

import asyncio
import contextlib
from collections.abc import Iterator

_PATIENCE_SECONDS = 30


class Readers:
    def __init__(self) -> None:
        self._count = 0
        self._none = asyncio.Event()  # set while nobody needs the output

    def expect(self, one: bool) -> None:
        """Whether a reader is yet to come."""
        if one:
            self._none.clear()
        else:
            self._none.set()

    @contextlib.contextmanager
    def attached(self) -> Iterator[None]:
        self._count += 1
        self._none.clear()
        try:
            yield
        finally:
            self._count -= 1
            if not self._count:
                self._none.set()

    async def gone(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._none.wait(), _PATIENCE_SECONDS)
