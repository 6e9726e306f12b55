"""The executor."""

from __future__ import annotations

import atexit
import concurrent.futures
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from types import TracebackType
from typing import Any, Callable, TypeVar

from . import _pickling, _results
from ._bridge import Bridge
from ._jobs import Job
from ._map import Map
from ._progress import Progress

T = TypeVar("T")

# As in the standard library, a program does not exit before its executors' calls have ended.
_open: set[Executor] = set()


@atexit.register
def _shut_down_all() -> None:
    for executor in list(_open):
        executor.__exit__(None, getattr(sys, "last_value", None), None)


os.register_at_fork(after_in_child=_open.clear)


class _Future(concurrent.futures.Future):  # type: ignore[type-arg]
    """A call can be cancelled until it has a result, even while it runs."""

    position: int

    def __init__(self, bridge: Bridge) -> None:
        super().__init__()
        self._bridge = bridge

    def cancel(self) -> bool:
        if not self.done():
            self._bridge.cancel(self.position, 1)
        return super().cancel()

    def receive(self, _position: int, word: bytes, body: bytes) -> None:
        if word == b"cancelled":
            super().cancel()
        if not self.set_running_or_notify_cancel():
            return
        try:
            value = _results.value(word, body)
        except BaseException as error:  # noqa: BLE001 - it is the future's to raise
            self.set_exception(error)
        else:
            self.set_result(value)


class Executor(concurrent.futures.Executor):
    """Runs calls in warm Python workers on the cluster, as one job.

    Each worker calls `initializer(*initargs)` once, and functions see the globals that it sets. `max_workers`
    limits how many run. `progress` shows a bar. Any other keyword is a job option, named as in a job file:
    `cpus=4, mem="8G", retries=2, time="10m"`.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
        progress: bool = False,
        **options: object,
    ) -> None:
        if max_workers is not None and max_workers < 1:
            raise ValueError("max_workers must be greater than 0")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        name = os.path.basename(getattr(sys.modules["__main__"], "__file__", None) or "python")
        pickled = None if initializer is None else _pickling.dumps((initializer, tuple(initargs)))
        self._bridge = Bridge({"name": name, "max_running": max_workers, **options}, pickled)
        self.job = Job(self._bridge.job)
        self._functions = _pickling.FunctionCache()
        self._lock = threading.RLock()
        self._shut_down = False
        # The maps that have inputs left, and how many calls there will be in all, as far as that is known.
        self._maps: list[Map] = []
        self._expected = 0
        self._progress = Progress(self.job.id, self._counts) if progress else None
        _open.add(self)

    def _counts(self) -> tuple[int, int]:
        return self._bridge.finished, max(self._bridge.total, self._expected)

    def _pickle(self, function: object, for_map: bool = False) -> bytes:
        if self._shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")
        return self._functions.dumps(function, for_map=for_map)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> concurrent.futures.Future[T]:
        future = _Future(self._bridge)
        arguments = _pickling.dumps([args, kwargs] if kwargs else args)
        with self._lock:
            future.position = self._bridge.call(self._pickle(fn), [arguments], future.receive)
            self._expected += 1
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Yields results in input order. Inputs may be endless: they are taken only a bounded way ahead.

        Batches and that bound size themselves, so `chunksize` and `buffersize` have no effect.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        sizes = [len(iterable) for iterable in iterables if isinstance(iterable, Sized)]
        with self._lock:
            calls = Map(self._bridge, self._pickle(fn, for_map=True), zip(*iterables), bool(sizes))
            self._maps = [*(other for other in self._maps if not other.exhausted), calls]
            self._expected += min(sizes, default=0)
        calls.start()
        return calls.results(deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. With `cancel_futures`, all that have no result are cancelled, running ones too."""
        with self._lock:
            maps, self._maps, self._shut_down = self._maps, [], True
        try:
            for calls in maps:
                calls.finish(cancel_futures)
            if cancel_futures:
                self._bridge.cancel(0, self._bridge.total)
            self._bridge.close()
            if wait:
                self._bridge.wait()
        except KeyboardInterrupt:
            self._bridge.abort()
            raise
        if wait:
            _open.discard(self)
            if self._progress is not None:
                self._progress.stop()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is not None:
            for calls in self._maps:
                calls.finish(cancel=True)  # its input may be endless, and the error must surface
        self.shutdown(cancel_futures=isinstance(error, KeyboardInterrupt))
