"""How functions and values travel.

cloudpickle copies a function from `__main__` with the globals that it names, so each copy would have globals of
its own, and never see what the initializer set. Here such functions get their globals from `main_globals`, which
lets a worker lay the initializer's over them.
"""

from __future__ import annotations

import functools
import io
import os
import pickle
import sys
import types
from typing import Any, Callable

import cloudpickle

_PLAIN = frozenset({int, float, str, bytes, bool, type(None)})

# In a worker: the globals that were made while the current pickle was loading, and the initializer's.
_made: list[dict[str, Any]] = []
initialized: dict[str, Any] = {}


def main_globals() -> dict[str, Any]:
    _made.append({})
    return _made[-1]


class _MainGlobals(dict):  # type: ignore[type-arg]
    def __reduce__(self) -> tuple[Callable[[], dict[str, Any]], tuple[()], None, None, Any]:
        return main_globals, (), None, None, iter(self.items())


_Cached = type(functools.lru_cache(abs))


def _cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """cloudpickle sends a function under functools.cache by name, which a worker may not know."""
        if type(value) is _Cached and not _imported(value):
            return _cache, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def dumps(value: object) -> bytes:
    """Pickles anything. Plain values and tuples of them, which most are, skip cloudpickle's set-up."""
    kind = type(value)
    if kind in _PLAIN or kind is tuple and _PLAIN.issuperset(map(type, value)):  # type: ignore[call-overload]
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    file = io.BytesIO()
    pickler = _Pickler(file, pickle.HIGHEST_PROTOCOL)
    pickler.globals_ref[id(sys.modules["__main__"].__dict__)] = _MainGlobals()
    pickler.dump(value)
    return file.getvalue()


def loads(data: bytes) -> Any:
    value = pickle.loads(data)
    while _made:
        _made.pop().update(initialized)
    return value


def load_initializer(data: bytes) -> None:
    """Runs the initializer, and keeps the globals that it has set, or may have changed in place."""
    function, arguments = pickle.loads(data)
    made = [(namespace, dict(namespace)) for namespace in _made]
    _made.clear()
    function(*arguments)
    for namespace, before in made:
        for name, value in namespace.items():
            if name not in before or value is not before[name] or not _constant(value):
                initialized[name] = value


def _constant(value: object) -> bool:
    kind = type(value)
    return kind in _PLAIN or kind is types.FunctionType or isinstance(value, tuple) and all(map(_constant, value))


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*inner)


def _imported(value: Any) -> bool:
    """Whether a function or class travels by name, so that its contents do not matter."""
    module = getattr(value, "__module__", None)
    if module is None or module == "__main__" or module in cloudpickle.list_registry_pickle_by_value():
        return False
    return getattr(sys.modules.get(module), value.__qualname__, None) is value


# Ends the pickle of a function that a worker must load afresh for each call.
FRESH = b"!"


class FunctionCache:
    """Pickles a function again only if anything that its pickle holds may have changed.

    A worker keeps the functions that it has loaded, by their bytes. One that holds anything mutable is marked, after
    the end of its pickle, so that no other submit or map finds it as an earlier one left it.
    """

    def __init__(self) -> None:
        self._parts: list[object] = []
        self._pickle = b""
        self._names: dict[types.CodeType, set[str]] = {}

    def dumps(self, function: object, *, for_map: bool) -> bytes:
        parts: list[object] = []
        if not self._collect(function, parts, set()):
            return dumps(function) + (os.urandom(8) + b"." if for_map else FRESH)
        if len(parts) != len(self._parts) or any(now is not then for now, then in zip(parts, self._parts)):
            self._parts, self._pickle = parts, dumps(function)
        return self._pickle

    def _collect(self, value: Any, parts: list[object], seen: set[int]) -> bool:
        """Lists all that a pickle of value would hold, and says whether none of that can change in place."""
        parts.append(value)
        kind = type(value)
        if kind in _PLAIN or id(value) in seen:
            return True
        if kind is types.ModuleType:
            return value.__name__ not in cloudpickle.list_registry_pickle_by_value()
        if kind is _Cached:
            return _imported(value) or self._collect(value.__wrapped__, parts, seen)
        if kind is tuple:
            return all(self._collect(entry, parts, seen) for entry in value)
        if (kind is types.FunctionType or kind is types.BuiltinFunctionType or isinstance(value, type)) and _imported(
            value
        ):
            return True
        if kind is not types.FunctionType or value.__dict__ or value.__kwdefaults__:
            return False
        seen.add(id(value))
        code, namespace = value.__code__, value.__globals__
        if code not in self._names:
            self._names[code] = _names(code)
        parts.append(code)
        held = [value.__defaults__, *(namespace[name] for name in self._names[code] if name in namespace)]
        try:
            held += [cell.cell_contents for cell in value.__closure__ or ()]
        except ValueError:  # a cell that is still empty
            return False
        return all(self._collect(entry, parts, seen) for entry in held)
