"""Makes the values that a pickle spells as calls.

Nothing that a file names is imported or called. The types below are made by this code, from
arguments that it has checked, and all else becomes an `Object`.
"""

from __future__ import annotations

import collections
from typing import Any

from . import _native, _numpy_values
from ._frameworks import Tensors
from ._object import Callee, Object

_TYPES = {kind.__name__: kind for kind in (bool, bytes, complex, dict, float, int, list, set, str)}
_NUMBER = (int, float)
_SEQUENCE = (list, tuple)
_BOUND = (int, type(None))


def _encode(text: str, encoding: str) -> bytes:
    if encoding not in ("latin1", "latin-1"):
        raise ValueError(encoding)
    return text.encode("latin-1")


# For each call that is understood, what makes its value, by the types of its arguments.
_CALLS: dict[tuple[str, str], dict[tuple[Any, ...], Any]] = {
    ("_codecs", "encode"): {(str, str): _encode},
    ("builtins", "bytes"): {(): bytes},
    ("builtins", "bytearray"): {
        (): bytearray,
        (bytes,): bytearray,
        (str, str): lambda *args: bytearray(_encode(*args)),
    },
    ("builtins", "complex"): {(_NUMBER, _NUMBER): complex},
    ("builtins", "frozenset"): {(): frozenset, (_SEQUENCE,): frozenset},
    ("builtins", "range"): {(int, int, int): range},
    ("builtins", "set"): {(): set, (_SEQUENCE,): set},
    ("builtins", "slice"): {(_BOUND, _BOUND, _BOUND): slice},
    ("collections", "Counter"): {(): collections.Counter, (dict,): collections.Counter},
    ("collections", "OrderedDict"): {(): collections.OrderedDict},
    ("collections", "defaultdict"): {
        (): collections.defaultdict,
        ((type, type(None)),): collections.defaultdict,
    },
    ("collections", "deque"): {
        (): collections.deque,
        (_SEQUENCE,): collections.deque,
        (_SEQUENCE, _BOUND): collections.deque,
    },
}


def _attributes_in(state: Any) -> dict[str, Any]:
    """A class with __slots__ has its state in two dicts."""
    parts = state if type(state) is tuple and len(state) == 2 else [state]
    dicts = [part for part in parts if isinstance(part, dict)]
    return {name: value for part in dicts for name, value in dict.items(part) if type(name) is str}


class Maker:
    """The extension calls these methods as it walks a checkpoint."""

    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors
        self.tensor = tensors.tensor
        self.met_model = False

    def storage(self, description: _native.Description) -> Any:
        return self._tensors.bare_storage(description)

    def add_attributes(self, tensor: Any, state: Any) -> Any:
        """Not by setattr(), which would reach properties such as `data`."""
        getattr(tensor, "__dict__", {}).update(_attributes_in(state))
        return tensor

    def named(self, module: str, name: str) -> Any:
        if module == "builtins" and name in _TYPES:
            return _TYPES[name]
        constant = self._tensors.constant(module, name)
        return Object((module, name)) if constant is None else constant

    def start(self, cls: Callee, callee: Callee | None, args: tuple[Any, ...], kwargs: Any) -> Any:
        name = (callee[0], callee[-1]) if callee and len(callee) == 2 and not kwargs else None
        calls = (_CALLS.get(name) or self._tensors.calls.get(name, {})) if name else {}
        for types, make in calls.items():
            if len(types) == len(args) and all(map(isinstance, args, types)):
                try:
                    return make(*args)
                except (TypeError, ValueError, OverflowError, RuntimeError):
                    break
        return Object(cls, callee, args, kwargs)

    def finish(
        self, made: Any, elements: Any, entries: Any, state: Any, later: Any, effects: Any
    ) -> Any:
        if type(made) is Object:
            made.elements, made.entries, made.state = elements or [], entries or {}, state
            made.later = [*(later or ()), *(effects or ())]
            return _numpy_values.revive(made) if made.class_name.startswith("numpy.") else made
        if entries:
            for key, value in entries.items():
                made[key] = value
        if elements:
            made.extend(elements)
        for attributes in (state, *(later or ())):
            if attributes:
                vars(made).update(_attributes_in(attributes))
        return made

    def start_model(self) -> collections.OrderedDict[str, Any]:
        self.met_model = True
        return collections.OrderedDict()

    def finish_model(self, state_dict: dict[str, Any], entries: dict[str, Any]) -> Any:
        for key, value in entries.items():
            state_dict[key] = self._tensors.detached(value)
        return state_dict
