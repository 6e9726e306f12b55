"""How functions and values travel.

cloudpickle copies a function from `__main__` with the globals that it names, so each copy would have globals of
its own, and never see what the initializer set. Here such functions get their globals from `main_globals`, which
lets a worker lay the initializer's over them.
"""

from __future__ import annotations

import io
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


def dumps(value: object) -> bytes:
    """Pickles anything. Plain values and tuples of them, which most are, skip cloudpickle's set-up."""
    kind = type(value)
    if kind in _PLAIN or kind is tuple and _PLAIN.issuperset(map(type, value)):  # type: ignore[call-overload]
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    file = io.BytesIO()
    pickler = cloudpickle.Pickler(file, pickle.HIGHEST_PROTOCOL)
    pickler.globals_ref[id(sys.modules["__main__"].__dict__)] = _MainGlobals()
    pickler.dump(value)
    return file.getvalue()


def loads(data: bytes) -> Any:
    value = pickle.loads(data)
    while _made:
        _made.pop().update(initialized)
    return value


def load_initializer(data: bytes) -> None:
    """Runs the initializer, and keeps the globals that it leaves."""
    function, arguments = pickle.loads(data)
    made = _made[:]
    _made.clear()
    function(*arguments)
    for namespace in made:
        initialized.update(namespace)


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*inner)


def _imported(value: Any) -> bool:
    """Whether a function or class travels by name, so that its contents do not matter."""
    module = getattr(value, "__module__", None)
    if module is None or module == "__main__" or module in cloudpickle.list_registry_pickle_by_value():
        return False
    return getattr(sys.modules.get(module), value.__qualname__, None) is value


class FunctionCache:
    """Pickles a function again only if anything that its pickle holds may have changed."""

    def __init__(self) -> None:
        self._function: object = None
        self._parts: list[object] = []
        self._pickle = b""
        self._names: dict[types.CodeType, set[str]] = {}

    def dumps(self, function: object) -> bytes:
        parts: list[object] = []
        frozen = self._collect(function, parts, set())
        same = function is self._function and len(parts) == len(self._parts)
        if not (frozen and same and all(now is then for now, then in zip(parts, self._parts))):
            self._function, self._parts, self._pickle = function, parts, dumps(function)
        return self._pickle

    def _collect(self, value: Any, parts: list[object], seen: set[int]) -> bool:
        """Lists all that a pickle of value would hold, and says whether none of that can change in place."""
        parts.append(value)
        kind = type(value)
        if kind in _PLAIN or id(value) in seen:
            return True
        if kind is types.ModuleType:
            return value.__name__ not in cloudpickle.list_registry_pickle_by_value()
        if kind is tuple:
            return all(self._collect(entry, parts, seen) for entry in value)
        if (kind is types.FunctionType or kind is types.BuiltinFunctionType or isinstance(value, type)) and _imported(value):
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
