"""Small files that stand for a great deal of work. Python's pickler cannot make most of them."""

import struct
import zipfile

ORDERED_DICT = b"ccollections\nOrderedDict\n"


def integer(number):
    return b"\x8a\x08" + struct.pack("<q", number)


def text(string):
    return b"X" + struct.pack("<I", len(string)) + string.encode()


def put(slot):
    return b"r" + struct.pack("<I", slot)


def get(slot):
    return b"j" + struct.pack("<I", slot)


def keep(slot, value):
    """Leaves value in the memo, and nothing on the stack."""
    return value + put(slot) + b"0"


def tuple_of(*items):
    return b"(" + b"".join(items) + b"t"


def list_of(items):
    return b"](" + items + b"e"


def dict_of(pairs):
    return b"}(" + b"".join(text(key) + value for key, value in pairs) + b"u"


def many(count, value):
    """A dict with the same value under count keys."""
    return dict_of((f"k{number}", value) for number in range(count))


def tensor(shape=(4,), strides=(1,), stored=4):
    kind = b"ctorch\nFloatStorage\n"
    storage = tuple_of(text("storage"), kind, text("0"), text("cpu"), integer(stored)) + b"Q"
    geometry = [tuple_of(*map(integer, numbers)) for numbers in (shape, strides)]
    arguments = tuple_of(storage, integer(0), *geometry, b"\x89", ORDERED_DICT + b")R")
    return b"ctorch._utils\n_rebuild_tensor_v2\n" + arguments + b"R"


def module(parameters=b"}", children=b"}"):
    state = [("_parameters", parameters), ("_buffers", b"}"), ("_modules", children)]
    return b"cmodels\nNet\n)\x81" + dict_of(state) + b"b"


def doubled(levels, leaf, join):
    """Each level uses the one below it twice."""
    return keep(0, leaf) + keep(0, join(get(0))) * levels + get(0)


def write(path, value, stored=4, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("a/data.pkl", b"\x80\x02" + value + b".")
        archive.writestr("a/data/0", bytes(4 * stored))
        archive.writestr("a/version", "3\n")
    return path
