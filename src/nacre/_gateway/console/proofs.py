"""The risk check, for pages that ask the same again and again."""

import asyncio
from typing import NamedTuple

from nacre._authoring.sentences import sentences
from nacre._prover.findings import Risk
from nacre._prover.isolated import check_risks
from nacre._prover.remembered import Remembered
from nacre._prover.subject import Subject

_turn = asyncio.Lock()  # the prover runs two checks at once, and one is left for real decisions
_known: Remembered["Proof"] = Remembered(128)


class Proof(NamedTuple):
    sentences: list[str]
    risks: tuple[Risk, ...]

    @property
    def undecided(self) -> list[str]:
        return [risk.subject for risk in self.risks if risk.category == "undecided"]


async def beyond(narrow: Subject, wide: Subject, *, gained: bool) -> Proof:
    """What `wide` allows and `narrow` does not, worded as a gain or as a loss."""
    sides = [
        (side.policy, side.secrets, sorted((side.links or {}).items())) for side in (narrow, wide)
    ]

    async def prove() -> tuple[Proof, bool]:
        risks, found = await check_risks(narrow, wide)
        said = await asyncio.to_thread(sentences, found.findings, narrow, gained=gained)
        proof = Proof([change.sentence for change in said], risks)
        return proof, not proof.undecided

    async with _turn:
        return await _known.answer((sides, gained), prove)
