"""A progress bar on standard error."""

from __future__ import annotations

import datetime
import sys
import threading
import time
from typing import Callable

_REDRAW_SECONDS = 0.2
_CELLS = 30


class Progress:
    def __init__(self, job: int, counts: Callable[[], tuple[int, int]]) -> None:
        self._job, self._counts = job, counts
        self._began = time.monotonic()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="skep-progress", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        # A notebook honours a carriage return too. A log gets only the last line.
        redraws = sys.stderr.isatty() or "ipykernel" in sys.modules
        while not self._stop.wait(_REDRAW_SECONDS):
            if redraws:
                print(f"\r{self._line():<79}", end="", file=sys.stderr, flush=True)
        print(f"\r{self._line():<79}" if redraws else self._line(), file=sys.stderr, flush=True)

    def _line(self) -> str:
        done, total = self._counts()
        full = _CELLS * done // max(total, 1)
        rate = done / (time.monotonic() - self._began)
        line = f"job {self._job}  {'#' * full}{'.' * (_CELLS - full)}  {done:,}/{total:,}  {rate:,.1f}/s"
        if rate and done < total:
            line += f"  {datetime.timedelta(seconds=round((total - done) / rate))} left"
        return line

    def stop(self) -> None:
        self._stop.set()
        self._thread.join()
