"""The latest output of the main process, for whoever attaches next."""

from collections import deque

REPLAY_BYTES = 1 << 20
_PIECE_BYTES = 1 << 16
_MAX_PIECES = 16384  # a new one begins whenever stdout and stderr take turns


class Replay:
    def __init__(self) -> None:
        self.pieces: deque[tuple[int, bytearray]] = deque()  # each with the command's descriptor
        self.size = 0

    def add(self, number: int, data: bytes, keep_all: bool) -> None:
        pieces = self.pieces
        if not pieces or pieces[-1][0] != number or len(pieces[-1][1]) >= _PIECE_BYTES:
            pieces.append((number, bytearray()))
        pieces[-1][1].extend(data)
        self.size += len(data)
        if len(pieces) > _MAX_PIECES:
            self.size -= len(pieces.popleft()[1])
        while (excess := self.size - REPLAY_BYTES) > 0 and not keep_all:
            oldest = pieces[0][1]
            self.size -= min(excess, len(oldest))
            del oldest[:excess]
            if not oldest:
                pieces.popleft()
