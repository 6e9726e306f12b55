"""Checkpoints and progress, for a call or for a program that runs as a command."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from typing import Any

from . import _pickling


class Interrupted(SystemExit):
    """The task must leave its node, and resumes from what it last saved. Let it pass."""


class _Task:
    # The number of the call that is running, in a worker.
    call: int | None = None
    listening = stopping = reported = False


task = _Task()


def listen() -> None:
    """Makes the signal for a checkpoint set a flag, unless the program has its own use for it."""
    if task.listening or "SKEP_CHECKPOINT_DIR" not in os.environ or threading.current_thread() != threading.main_thread():
        return
    task.listening = True
    number = signal.Signals["SIG" + os.environ["SKEP_CHECKPOINT_SIGNAL"]]
    if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
        signal.signal(number, lambda *_: setattr(task, "stopping", True))


def _folder() -> str | None:
    listen()
    folder = os.environ.get("SKEP_CHECKPOINT_DIR")
    return folder and os.path.join(folder, "" if task.call is None else str(task.call))


def restore(fresh: Any = None) -> Any:
    """What this task last gave to `save`, or else `fresh`."""
    folder = _folder()
    if folder and os.path.exists(path := os.path.join(folder, "state.pickle")):
        with open(path, "rb") as file:
            return _pickling.loads(file.read())
    return fresh


def save(state: object) -> None:
    """Replaces this task's checkpoint. If the task must leave its node, it then raises Interrupted.

    Without `checkpoint=True` it does nothing, so the same code runs anywhere.
    """
    folder = _folder()
    if not folder:
        return
    with open(new := os.path.join(folder, ".state.pickle"), "wb") as file:
        file.write(_pickling.dumps(state))
    os.replace(new, os.path.join(folder, "state.pickle"))
    if task.stopping:
        raise Interrupted(1)


def stopping() -> bool:
    """Whether this task must leave its node, for one that saves only then."""
    listen()
    return task.stopping


def _progress_file() -> str:
    return os.environ["SKEP_PROGRESS"] + ("" if task.call is None else f".{task.call}")


def progress(done: float, message: str = "") -> None:
    """Has `skep status` show how much of this task is done, from 0 to 1."""
    line = f"{100 * min(max(done, 0), 1):.2f}% {' '.join(message.split())}\n"
    with contextlib.suppress(KeyError, OSError), open(_progress_file(), "wb") as file:
        task.reported = True
        file.write(line.encode(errors="replace"))


def clear_progress() -> None:
    task.reported = False
    with contextlib.suppress(OSError):
        os.unlink(_progress_file())
