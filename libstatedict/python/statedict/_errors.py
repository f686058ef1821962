"""The exceptions: one for each status of the library."""

from __future__ import annotations

from collections.abc import Sequence


class Error(Exception):
    """`message` names the file and the cause, `advice` the next step, `candidates` any choices."""

    def __init__(self, message: str, advice: str = "", candidates: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.advice = advice
        self.candidates = list(candidates)

    def __str__(self) -> str:
        return f"{self.message}\n{self.advice}" if self.advice else self.message


class ArgumentError(Error, ValueError):
    """The caller passed something invalid."""


class OutOfMemoryError(Error, MemoryError):
    """Host or device memory ran out."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class NoSuchFileError(FileError, FileNotFoundError):
    """The file does not exist."""


class FormatError(Error):
    """The file is no checkpoint, or one that is cut off or contradicts itself."""


class ChecksumError(FormatError):
    """Data does not match its CRC."""


class UnsupportedError(Error):
    """The file is valid, but beyond this package, the framework or the chosen format."""


class LimitError(Error):
    """The file would take far more work than its size suggests."""


class NotFoundError(Error, LookupError):
    """There is no such key, member or state dict."""


class AmbiguousError(Error):
    """There are several state dicts or members, and one has to be chosen."""


class ConflictError(Error):
    """Going on would lose weights, or take a part for the whole."""


class DeviceError(Error):
    """A device is absent or failed."""


class FitError(Error):
    """The checkpoint does not fit the model."""


class OmissionWarning(UserWarning):
    """A part of the input is not in the result."""


_BY_STATUS: dict[int, type[Error]] = {
    1: ArgumentError,
    2: OutOfMemoryError,
    3: FileError,
    4: FormatError,
    5: ChecksumError,
    6: UnsupportedError,
    7: LimitError,
    8: NotFoundError,
    9: AmbiguousError,
    10: ConflictError,
    11: ConflictError,
    12: DeviceError,
}
_NO_SUCH_FILE = 1
# The library's advice names no argument and no tool. These add to it, by its sd_cause.
_MORE_ADVICE = {
    7: "statedict.verify() says what is damaged, and the tool sd-repair saves what is intact.",
    19: "statedict.load() gives all that the file holds.",
    20: "Pass it as select=.",
    22: "Pass it as member=.",
    31: "statedict.load() and statedict.save() to a .pt file keep all that a checkpoint holds.",
    32: "Pass it as member=.",
    40: "The tool sd-convert does that, with --merge-lora.",
    42: "The tool sd-convert does that, with --fold.",
}


def from_library(status: int, cause: int, message: str, advice: str, choices: list[str]) -> Error:
    kind = NoSuchFileError if cause == _NO_SUCH_FILE else _BY_STATUS.get(status, Error)
    return kind(message, f"{advice}\n{_MORE_ADVICE.get(cause, '')}".strip(), choices)
