"""One `skep bridge` process, which holds an executor's job. It cancels the job if this process dies."""

from __future__ import annotations

import base64
import json
import os
import subprocess
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Callable

from . import _frames, _program, _shipping
from ._errors import BrokenExecutor, Error

_VERSION = 1

# Is given a call's position, and the word and body of its result.
Receiver = Callable[[int, bytes, bytes], None]


class Bridge:
    def __init__(self, options: Mapping[str, object], initializer: bytes | None) -> None:
        contents = _shipping.contents()
        if initializer is not None:
            contents[".skep/initializer"] = initializer
        job = {
            "version": _VERSION,
            "command": _shipping.command(),
            "options": _program.flags(options),
            "files": _shipping.files(),
            "contents": {name: base64.b64encode(data).decode() for name, data in contents.items()},
        }
        # In a session of its own, Ctrl-C reaches only Python, which decides what becomes of the job.
        self._process = subprocess.Popen(
            [_program.find(), "bridge"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self._reader = _frames.Reader(self._output.fileno())
        self._lock = threading.RLock()
        self._function = b""
        self._receivers: dict[int, Receiver] = {}
        self.total = self.finished = 0
        # Why no more calls can be made, once that is so.
        self.ended: str | None = None
        _all.add(self)
        try:
            self._send(_frames.frame(b"open", 0, json.dumps(job).encode()))
            while not (frames := self._reader.read()):
                pass
            word, self.job, body = frames[0]
            if word != b"job":
                raise Error(body.decode(errors="replace"))
        except BaseException as error:
            self._close_pipes()
            if isinstance(error, EOFError):
                raise Error("the skep program ended without an answer; is it older than this package?") from None
            raise
        self._thread = threading.Thread(target=self._receive, args=(frames[1:],), name="skep-results", daemon=True)
        self._thread.start()

    def call(self, function: bytes, arguments: Sequence[bytes], receive: Receiver) -> int:
        """Makes a call for each of arguments, and returns the position of the first."""
        frames = [b"call 0 %d\n%b\n" % (len(argument), argument) for argument in arguments]
        with self._lock:
            if self.ended is not None:
                raise BrokenExecutor(self.ended)
            if function != self._function:
                frames.insert(0, _frames.frame(b"function", 0, function))
            first, self._function = self.total, function
            self.total += len(arguments)
            self._receivers.update(dict.fromkeys(range(first, self.total), receive))
            self._send(b"".join(frames))
        return first

    def cancel(self, first: int, count: int) -> None:
        self._send(b"cancel %d %d\n" % (first, count))

    def close(self) -> None:
        self._send(b"close\n")

    def abort(self) -> None:
        with self._lock:
            self._input.close()

    def wait(self) -> None:
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _send(self, data: bytes) -> None:
        with self._lock:
            try:
                _frames.write(self._input.fileno(), data)
            except (BrokenPipeError, ValueError):
                pass  # the bridge has ended, and its last words say why
            except BaseException:
                self._input.close()  # part of a frame may have gone, so nothing can follow it
                raise

    def _receive(self, frames: list[tuple[bytes, int, bytes]]) -> None:
        ended = b"the skep program died"
        try:
            while True:
                for word, position, body in frames:
                    if word == b"end":
                        ended = body or b"the executor is closed"
                    else:
                        self.finished += 1
                        self._receivers.pop(position)(position, word, body)
                frames = self._reader.read()
        except EOFError:
            pass
        finally:
            with self._lock:
                self.ended = ended.decode(errors="replace")
            self._close_pipes()
            for position in sorted(self._receivers):
                self._receivers.pop(position)(position, b"broken", ended)

    def _close_pipes(self) -> None:
        self.abort()
        self._output.close()
        self._process.wait()

    def disown(self) -> None:
        """Is for a forked child, whose copy of the input would keep the job alive after its parent."""
        self._lock = threading.RLock()  # the old one may be held by a thread that the child lacks
        self.ended = "the executor belongs to the parent process"
        self._input.close()
        self._output.close()


_all: weakref.WeakSet[Bridge] = weakref.WeakSet()


def _disown_all() -> None:
    for bridge in _all:
        bridge.disown()


os.register_at_fork(after_in_child=_disown_all)
