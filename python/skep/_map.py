"""The results of one map, in order. No call has a future, and inputs are taken only a bounded way ahead."""

from __future__ import annotations

import collections
import concurrent.futures
import itertools
import threading
import time
from collections.abc import Iterator
from typing import Any

from . import _pickling, _results
from ._bridge import Bridge

# A map starts so far ahead of its consumer. That grows by one for each result that is taken, up to a number of
# calls, or as many as would have so many bytes of results.
_FIRST_AHEAD = 256
_MAX_AHEAD = 32768
_MAX_AHEAD_BYTES = 256 << 20
# Calls go to the bridge together, up to so many or so many bytes, or as many as the input gives in so long.
_GROUP_CALLS = 512
_GROUP_BYTES = 1 << 18
_GROUP_SECONDS = 0.002


class Map:
    def __init__(self, bridge: Bridge, function: bytes, inputs: Iterator[tuple[Any, ...]], sized: bool) -> None:
        self._bridge, self._function, self._sized = bridge, function, sized
        self._inputs: Iterator[tuple[Any, ...]] | None = inputs
        # What to raise once the results before it have been taken.
        self._failure: BaseException | None = None
        self._positions: collections.deque[int] = collections.deque()
        self._results: dict[int, tuple[bytes, bytes]] = {}
        self._arrived = threading.Event()
        self._awaited = -1
        self._feeding = threading.RLock()
        self._started = self._abandoned = False

    def start(self) -> None:
        self._feed(_FIRST_AHEAD, eager=True)
        if self._failure is not None:
            self._abandon()
            raise self._failure

    def _feed(self, ahead: float, eager: bool = False) -> None:
        """Submits inputs. Unless eager, it stops early when they come slowly and a result is ready."""
        with self._feeding:
            while self._inputs is not None and len(self._positions) < ahead:
                group: list[bytes] = []
                size, due, ended = 0, time.monotonic() + _GROUP_SECONDS, True
                room = min(_GROUP_CALLS, ahead - len(self._positions))
                try:
                    for arguments in self._inputs:
                        group.append(_pickling.dumps(arguments))
                        size += len(group[-1])
                        if len(group) >= room or size > _GROUP_BYTES or time.monotonic() > due:
                            ended = False
                            break
                except Exception as error:  # noqa: BLE001 - it is raised in its turn
                    self._failure = error
                if ended:
                    self._inputs = None
                try:
                    first = self._bridge.call(self._function, group, self._receive)
                except Exception as error:  # noqa: BLE001 - as above
                    self._inputs, self._failure = None, error
                    return
                self._positions.extend(range(first, first + len(group)))
                if not eager and len(group) < room and self._positions and self._positions[0] in self._results:
                    return

    def _receive(self, position: int, word: bytes, body: bytes) -> None:
        if not self._abandoned:
            self._results[position] = word, body
            if position == self._awaited:
                self._arrived.set()

    def results(self, deadline: float | None) -> Iterator[Any]:
        self._started = True
        ahead, size = _FIRST_AHEAD, 0.0
        try:
            for taken in itertools.count():
                if len(self._positions) <= ahead - min(_GROUP_CALLS, ahead // 2) and self._inputs is not None:
                    ahead = min(_FIRST_AHEAD + taken, _MAX_AHEAD, max(int(_MAX_AHEAD_BYTES / (size + 1)), 16))
                    self._feed(ahead)
                if not self._positions:
                    break
                position = self._positions[0]
                if position not in self._results:
                    self._await(position, deadline)
                word, body = self._results.pop(self._positions.popleft())
                size += (len(body) - size) / 8
                yield _results.value(word, body)
            if self._failure is not None:
                raise self._failure
        finally:
            self._abandon()

    def _await(self, position: int, deadline: float | None) -> None:
        self._arrived.clear()
        self._awaited = position
        while position not in self._results:
            if not self._arrived.wait(None if deadline is None else deadline - time.monotonic()):
                raise concurrent.futures.TimeoutError
            self._arrived.clear()

    def _abandon(self) -> None:
        """Cancels what has no result, as the standard library's map does when its iterator is left."""
        with self._feeding:
            self._abandoned, self._inputs = True, None
            unfinished = [position for position in self._positions if position not in self._results]
            self._positions.clear()
            self._results.clear()
        for _, run in itertools.groupby(enumerate(unfinished), lambda pair: pair[1] - pair[0]):
            positions = [position for _, position in run]
            self._bridge.cancel(positions[0], len(positions))

    @property
    def exhausted(self) -> bool:
        return self._inputs is None

    def finish(self, cancel: bool) -> None:
        """Submits the rest of the input, because the executor is shutting down.

        An input of unknown length that is being consumed may be endless, so that is cut short instead, with an error.
        """
        if not cancel and (self._sized or not self._started):
            self._feed(float("inf"), eager=True)
        with self._feeding:
            if self._inputs is not None:
                self._inputs, self._failure = None, RuntimeError("the executor was shut down before this map had ended")
