"""Turns what the bridge says of a call into a value or an exception."""

from __future__ import annotations

import concurrent.futures
from typing import Any

from . import _pickling
from ._errors import BrokenExecutor, CallError, RemoteTraceback


def value(word: bytes, body: bytes) -> Any:
    if word == b"ok":
        return _pickling.loads(body)
    if word == b"cancelled":
        raise concurrent.futures.CancelledError
    said, _, data = body.partition(b"\0")
    text = said.decode(errors="replace")
    if word == b"broken":
        raise BrokenExecutor(text)
    if word == b"failed":
        raise CallError(text)
    try:
        error = _pickling.loads(data)
    except Exception:  # noqa: BLE001 - not every exception can be pickled, or rebuilt from its arguments
        error = CallError(text.strip().splitlines()[-1])
    raise error from RemoteTraceback("\n" + text.rstrip())
