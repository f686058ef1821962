"""The inert stand-in for what a pickle would have made by running code."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator
from typing import Any, Union

from ._results import printable

# A class or function: its module and name, or alone the value that the pickle calls.
Callee = Union[tuple[str, str], tuple[Any]]


class Object:
    """An object of a class that was not imported, or with `args` None, such a class or function.

    Its attributes, entries and items can be read and set as they could on the real object, as in
    `args.lr` or `config["depth"]`, unless a field below has the same name. `statedict.save` writes
    it back as it was.
    """

    __slots__ = ("class_name", "args", "kwargs", "state", "entries", "elements", "later", "_made")

    class_name: str
    args: tuple[Any, ...] | None
    kwargs: dict[str, Any]
    state: Any  # usually a dict of its attributes
    entries: dict[Any, Any]  # what was set in it, if it is a kind of dict
    elements: list[Any]  # what was appended to it, if it is a kind of list
    later: list[Any]  # states that were set after the first, and calls that change it
    _made: tuple[Callee, bool]  # by what, and whether by its __new__

    def __init__(
        self,
        cls: Callee,
        callee: Callee | None = None,
        args: tuple[Any, ...] | None = None,
        kwargs: dict[str, Any] | None = None,
    ) -> None:
        self.class_name = f"{cls[0]}.{cls[-1]}" if len(cls) == 2 else "object"
        self.args, self.kwargs, self.state = args, kwargs or {}, None
        self.entries, self.elements, self.later = {}, [], []
        self._made = (callee or cls, callee is None)

    def _attributes(self) -> list[dict[Any, Any]]:
        """A class with __slots__ has its state in two dicts."""
        is_pair = type(self.state) is tuple and len(self.state) == 2
        parts = self.state if is_pair else [self.state]
        return [part for part in parts if isinstance(part, dict)]

    def __getattr__(self, name: str) -> Any:
        # Python and its libraries look such names up in order to call them.
        if name.startswith("__") or name in self.__slots__:
            raise AttributeError(name)
        for attributes in (*self._attributes(), self.entries):
            if name in attributes:
                return attributes[name]
        raise AttributeError(f"the file has no '{name}' for this {printable(self.class_name)}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__slots__:
            return object.__setattr__(self, name, value)
        places = [*self._attributes(), self.entries]
        having = [attributes for attributes in places if name in attributes]
        if not having and len(places) == 1:
            raise AttributeError(f"this {printable(self.class_name)} was saved without attributes")
        for attributes in having or places[:1]:
            attributes[name] = value

    def __getitem__(self, key: Any) -> Any:
        return self.entries[key] if self.entries else (self.elements or self.args or ())[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        (self.elements or self.entries)[key] = value

    def __iter__(self) -> Iterator[Any]:
        return iter(self.entries or self.elements or self.args or ())

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        name = printable(self.class_name)
        if self.args is None:
            return f"<Object {name}>"
        fields = [_short.repr(argument) for argument in self.args[:8]]
        for attributes in self._attributes():
            shown = list(attributes.items())[:8]
            fields += [f"{printable(str(key))}={_short.repr(value)}" for key, value in shown]
            fields += ["..."] * (len(attributes) > 8)
        fields += [_short.repr(part) for part in (self.entries, self.elements) if part]
        return f"<Object {name}({', '.join(fields)})>"


class _Short(reprlib.Repr):
    """Shows no object within another, since shared ones could stand for a tree of any size."""

    def repr_Object(self, value: Object, level: int) -> str:
        return f"<Object {printable(value.class_name)}>"

    repr_OrderedDict = repr_defaultdict = repr_Counter = reprlib.Repr.repr_dict


_short = _Short()
_short.maxlevel = 2
