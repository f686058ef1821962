"""Makes numpy's dtypes, scalars and arrays from their inert forms.

numpy's own __setstate__ trusts its input, as far as taking bytes for pointers, so it is not used.
"""

from __future__ import annotations

import math
import re
from typing import Any

from ._object import Object

_SIMPLE_CODE = re.compile(r"[biufcSUVOMm]\d*")


def _as_bytes(data: Any) -> bytes | bytearray:
    """Python 2 kept bytes in a str, which may have passed for text."""
    if type(data) not in (str, bytes, bytearray):
        raise TypeError
    return data.encode("utf-8", "surrogatepass") if type(data) is str else data


def _dtype(numpy: Any, made: Object) -> Any:
    code = made[0]
    _, order, subarray, names, fields, size, *rest = made.state
    if not _SIMPLE_CODE.fullmatch(code) or order not in ("<", ">", "|", "="):
        raise ValueError
    if subarray is not None:
        return numpy.dtype((_checked(numpy, subarray[0]), subarray[1]))
    if names is not None:
        formats = [_checked(numpy, fields[name][0]) for name in names]
        offsets = [fields[name][1] for name in names]
        return numpy.dtype(dict(names=names, formats=formats, offsets=offsets, itemsize=size))
    if code[0] in "Mm":
        unit, count = rest[-1][1][:2]
        unit = _as_bytes(unit).decode()
        code += "" if unit == "generic" else f"[{count:d}{unit}]"
    return numpy.dtype("O") if code[0] == "O" else numpy.dtype(code).newbyteorder(order)


def _checked(numpy: Any, dtype: Any) -> Any:
    if not isinstance(dtype, numpy.dtype):
        raise TypeError
    return dtype


def _array(numpy: Any, shape: Any, dtype: Any, order: str, data: Any) -> Any:
    if _checked(numpy, dtype) == numpy.dtype("O"):
        if type(data) is not list or len(data) != math.prod(shape):
            raise ValueError
        array = numpy.empty(len(data), dtype)
        for index, element in enumerate(data):
            array[index] = element
        return numpy.asarray(array.reshape(shape), order=order)
    # This refuses a dtype that holds objects.
    return numpy.frombuffer(_as_bytes(data), dtype).reshape(shape, order=order).copy(order)


def _make(numpy: Any, name: str, made: Object) -> Any:
    if name == "dtype":
        return _dtype(numpy, made)
    if name == "scalar":
        return _array(numpy, (), made[0], "C", made[1])[()]
    if name == "_frombuffer":
        data, dtype, shape, order = made
        return _array(numpy, shape, dtype, order, data)
    _, shape, dtype, is_fortran, data = made.state
    if made[0].class_name != "numpy.ndarray":
        raise TypeError
    array = _array(numpy, shape, dtype, "F" if is_fortran else "C", data)
    return array.astype(dtype.newbyteorder("=")) if dtype.byteorder == ">" else array


def revive(made: Object) -> Any:
    """The value stays inert if numpy is not installed, or if it has a form that is not known."""
    name = made.class_name.rpartition(".")[2]
    if name not in ("dtype", "scalar", "_frombuffer", "_reconstruct"):
        return made
    try:
        import numpy

        return _make(numpy, name, made)
    except (ImportError, TypeError, ValueError, LookupError, AttributeError, OverflowError):
        return made
