"""The frames that a worker and the skep program both speak: a line of a word and two numbers, then a body."""

from __future__ import annotations

import os

_READ_BYTES = 1 << 16


def frame(word: bytes, number: int, body: bytes) -> bytes:
    return b"%b %d %d\n%b\n" % (word, number, len(body), body)


def write(fd: int, data: bytes) -> None:
    written = os.write(fd, data)
    while written < len(data):
        written += os.write(fd, memoryview(data)[written:])


class Reader:
    """Cuts what a descriptor gives into frames. A line of one word has no numbers and no body."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._parts: list[bytes] = []
        # How many more bytes the frame that has begun needs, so that a large one is joined only once.
        self._missing = 0

    def read(self) -> list[tuple[bytes, int, bytes]]:
        """Reads once, and returns the frames that are then whole."""
        data = os.read(self.fd, _READ_BYTES)
        if not data:
            raise EOFError
        self._missing -= len(data)
        if self._parts:
            self._parts.append(data)
            if self._missing > 0:
                return []
            data = b"".join(self._parts)
        frames = []
        start, self._missing = 0, 0
        while (body := data.find(b"\n", start) + 1) > 0:
            words = data[start:body].split()
            if len(words) == 1:
                frames.append((words[0], 0, b""))
                start = body
                continue
            end = body + int(words[2])
            if end >= len(data):
                self._missing = end + 1 - len(data)
                break
            frames.append((words[0], int(words[1]), data[body:end]))
            start = end + 1
        self._parts = [data[start:]] if start < len(data) else []
        return frames
