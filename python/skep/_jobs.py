"""Command jobs."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterable, Sequence
from typing import Any

from . import _program
from ._errors import Error, JobError

_FAILED, _TIMED_OUT = 1, 124


def _skep(*arguments: str, stdin: bytes = b"") -> bytes:
    done = subprocess.run([_program.find(), *arguments], input=stdin, capture_output=True, check=False)
    said = done.stderr.decode(errors="replace").strip()
    if done.returncode == 0:
        if "was cut" in said:
            raise Error(said.removeprefix("skep: "))
        return done.stdout
    raise {_FAILED: JobError, _TIMED_OUT: TimeoutError}.get(done.returncode, Error)(said.removeprefix("skep: "))


class Job:
    """A job on the cluster. `Job(7)` is the one with that number, whoever submitted it."""

    def __init__(self, id: int) -> None:
        self.id = id

    def __repr__(self) -> str:
        return f"skep.Job({self.id})"

    def status(self) -> dict[str, Any]:
        """What `skep status --json` prints."""
        status: dict[str, Any] = json.loads(_skep("status", str(self.id), "--json"))
        return status

    def tasks(self) -> list[dict[str, Any]]:
        """What `skep tasks --json` prints."""
        tasks: list[dict[str, Any]] = json.loads(_skep("tasks", str(self.id), "--json"))
        return tasks

    def wait(self, timeout: float | None = None) -> None:
        """Waits for the job to end, and raises JobError unless every task succeeded."""
        _skep("wait", str(self.id), *([] if timeout is None else [f"--timeout={max(timeout, 0.001):f}s"]))

    def output(self, index: int | None = None, *, stderr: bool = False) -> bytes:
        """The output so far of every task, in order, or of one."""
        return _skep("logs", str(self.id) if index is None else f"{self.id}.{index}", *(["--stderr"] if stderr else []))

    def cancel(self) -> None:
        _skep("cancel", str(self.id))

    def stop(self) -> None:
        """Ends the job early, and keeps its checkpoints and the files of its running tasks."""
        _skep("stop", str(self.id))

    def pause(self, *, finish: bool = False) -> None:
        """Holds the job. Running tasks checkpoint or are frozen or, with `finish`, go on to their end."""
        _skep("pause", str(self.id), *(["--finish"] if finish else []))

    def resume(self) -> None:
        _skep("resume", str(self.id))

    def fetch(self, folder: str | os.PathLike[str]) -> None:
        """Downloads the files that `collect` brought back."""
        _skep("fetch", "--", str(self.id), os.fspath(folder))

    def retry(self, **options: object) -> None:
        """Runs the tasks that failed or were cancelled again."""
        _skep("retry", str(self.id), *(f"--{name}={text}" for name, text in _program.flags(options)))

    def remove(self) -> None:
        _skep("rm", str(self.id))


def submit(command: Sequence[str] = (), *, items: Iterable[object] | None = None, **options: object) -> Job:
    """Submits a command job, with a task for each of `items` if given. Options are those of `skep submit`."""
    if isinstance(command, str):
        raise TypeError("a command is a list of arguments; for a line of shell, give shell=")
    lines = []
    if isinstance(items, (str, bytes)):
        raise TypeError("items is a list; for the lines of a file, give each_line=")
    if items is not None:
        options["each_line"] = "-"
        lines = [os.fsencode(item if isinstance(item, (bytes, os.PathLike)) else str(item)) for item in items]
        if not lines:
            raise ValueError("there are no items")
        if any(not line.strip() or b"\n" in line or b"\r" in line for line in lines):
            raise ValueError("an item cannot be blank or hold a line break")
    flags = [f"--{name}={text}" for name, text in _program.flags(options)]
    return Job(int(_skep("submit", *flags, "--", *map(os.fspath, command), stdin=b"\n".join(lines))))


def run(command: Sequence[str] = (), *, items: Iterable[object] | None = None, **options: object) -> bytes:
    """Submits a command job, waits for it, and returns its standard output. Ctrl-C cancels it."""
    job = submit(command, items=items, **options)
    try:
        job.wait()
    except KeyboardInterrupt:
        job.cancel()
        raise
    return job.output()
