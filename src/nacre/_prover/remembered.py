"""The latest answers of the prover, each by its whole question."""

import asyncio
import hashlib
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Remembered(Generic[T]):
    def __init__(self, most: int) -> None:
        self._most = most
        self._answers: OrderedDict[bytes, T] = OrderedDict()

    async def answer(self, question: object, prove: Callable[[], Awaitable[tuple[T, bool]]]) -> T:
        """`prove` also says whether it is settled. If not, it may go better another time."""
        key = await asyncio.to_thread(lambda: hashlib.sha256(ascii(question).encode()).digest())
        if key in self._answers:
            self._answers.move_to_end(key)
            return self._answers[key]
        answer, settled = await prove()
        if settled:
            self._answers[key] = answer
            if len(self._answers) > self._most:
                self._answers.popitem(last=False)
        return answer
