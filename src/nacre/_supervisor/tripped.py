"""A trip as it is kept: by pid 1 until it is lifted, and in a file until the gateway knows."""

import contextlib
import os
from typing import NamedTuple

import msgspec

_NAME = "tripped.json"


class Tripped(NamedTuple):
    id: str  # so that lifting one never lifts the next
    wire: str
    reason: str
    state: str = "new"  # or "told", once a gateway has recorded it

    def keep(self, folder: str) -> None:
        with contextlib.suppress(OSError):  # pid 1 has it too
            with open(f"{folder}/{_NAME}.draft", "wb") as file:
                file.write(msgspec.json.encode(self))
            os.rename(file.name, f"{folder}/{_NAME}")


def kept_trip(folder: str) -> Tripped | None:
    try:
        with open(f"{folder}/{_NAME}", "rb") as file:
            return msgspec.json.decode(file.read(), type=Tripped)
    except FileNotFoundError:
        return None
    except ValueError:  # torn by a power cut
        return Tripped("torn", "unknown", "a tripwire went off just before the machine stopped")


def forget_trip(folder: str, trip_id: str) -> None:
    if (kept := kept_trip(folder)) and kept.id == trip_id:
        os.unlink(f"{folder}/{_NAME}")
