"""The worker that an Executor ships. It is the only place, besides the submitter, that unpickles."""

from __future__ import annotations

import collections
import functools
import os
import select
import sys
import threading
import time
import traceback
from typing import Any, Callable

from . import _checkpoint, _frames, _pickling

_CALLS, _ANSWERS = 3, 4
_AHEAD = 4096
# How often the input is looked at while a call runs.
_WATCH_SECONDS = 0.05


def _resolve(part: bytes) -> bytes:
    if part[:1] != b"@":
        return part[1:]
    with open(os.path.join(os.environ["SKEP_FILES"], part[1:].decode()), "rb") as file:
        return file.read()


@functools.lru_cache(maxsize=16)
def _loader(part: bytes) -> Callable[[], Any]:
    data = _resolve(part)
    if data.endswith(_pickling.FRESH):
        return functools.partial(_pickling.loads, data)
    function = _pickling.loads(data)
    return lambda: function


def _describe(error: BaseException) -> bytes:
    """The traceback for people, then a NUL, then the exception for the caller."""
    frames = error.__traceback__ and error.__traceback__.tb_next  # without this module's own
    text = "".join(traceback.format_exception(type(error), error, frames)).replace("\0", "\\0")
    try:
        data = _pickling.dumps(error)
    except Exception:  # noqa: BLE001 - the caller then gets the text alone
        data = b""
    return text.encode(errors="backslashreplace") + b"\0" + data


class _Worker:
    def __init__(self) -> None:
        self._reader = _frames.Reader(_CALLS)
        self._waiting: collections.deque[tuple[int, bytes]] = collections.deque()
        self._reading, self._writing = threading.Lock(), threading.Lock()

    def serve(self) -> None:
        threading.Thread(target=self._watch, daemon=True).start()
        _frames.write(_ANSWERS, b"ready 1 %d\n" % _AHEAD)
        pid, task = os.getpid(), _checkpoint.task
        while not task.stopping:
            try:
                number, item = self._waiting.popleft()
            except IndexError:
                with self._reading:
                    if not self._waiting and not self._read():
                        return
                continue
            task.call = number
            try:
                end = 2 + (item[0] << 8 | item[1])
                arguments = _pickling.loads(_resolve(item[end:]))
                function = _loader(item[2:end])()
                # A list holds arguments and keywords, and a tuple only arguments.
                value = function(*arguments) if type(arguments) is tuple else function(*arguments[0], **arguments[1])
                answer = _frames.frame(b"ok", number, _pickling.dumps(value))
            except BaseException as error:  # noqa: BLE001 - whatever a call raises is its result
                if task.stopping:
                    return  # without an answer, so that the call is resumed
                answer = _frames.frame(b"error", number, _describe(error))
            if os.getpid() != pid:
                os._exit(0)  # the call forked, and this is its child
            if task.reported:
                _checkpoint.clear_progress()
            # Each answer is written before the next call starts, so that a crash is laid on the right one.
            with self._writing:
                _frames.write(_ANSWERS, answer)

    def _read(self) -> bool:
        try:
            frames = self._reader.read()
        except EOFError:
            return False
        for word, number, body in frames:
            if word == b"call":
                self._waiting.append((number, body))
            else:
                self._skip_waiting()
        return True

    def _skip_waiting(self) -> None:
        skips = []
        try:
            while True:
                skips.append(b"skip %d\n" % self._waiting.popleft()[0])
        except IndexError:
            with self._writing:
                _frames.write(_ANSWERS, b"".join(skips))

    def _watch(self) -> None:
        """Reads for the main thread while that is in a call, so that a recall is seen."""
        while True:
            time.sleep(_WATCH_SECONDS)
            with self._reading:
                while select.select([_CALLS], [], [], 0)[0]:
                    if not self._read():
                        return


def main() -> None:
    # What calls start is no worker, and must not hold the pipes.
    os.environ.pop("SKEP_WORKER", None)
    os.set_inheritable(_CALLS, False)
    os.set_inheritable(_ANSWERS, False)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    initializer = os.path.join(os.environ["SKEP_SHIPPED"], ".skep", "initializer")
    if os.path.exists(initializer):
        with open(initializer, "rb") as file:
            _pickling.load_initializer(file.read())
    _checkpoint.listen()
    _Worker().serve()
