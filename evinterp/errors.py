"""The one exception that stands for a problem the user can put right."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile

# What parsers and their libraries raise on meeting bytes that make no sense.
PARSE_ERRORS = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    RuntimeError,
    ArithmeticError,
    EOFError,
    struct.error,
    zlib.error,
    BadZipFile,
    TokenError,
    SyntaxError,
)


class EvinterpError(Exception):
    """A one-line message that names the file or option, the cause and the remedy."""


@contextmanager
def reading(path: Path, *library_errors: type[BaseException]) -> Iterator[None]:
    """Reports a failure to parse as damage to the file."""
    try:
        yield
    except PARSE_ERRORS + library_errors as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())[:120]
        raise EvinterpError(f"{path}: damaged or incomplete ({cause}); copy or export it again") from error
