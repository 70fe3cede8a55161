"""The one exception that stands for a problem the user can put right, and how failures to read become it."""

import errno
import struct
import tempfile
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
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_NOT_THE_CONTENT = {
    errno.EACCES: "check its permissions",
    errno.ENOENT: "check that it has not been moved",
    errno.EMFILE: "raise the limit on open files",
    errno.ENFILE: "close other programs",
    errno.ENAMETOOLONG: "use a shorter name",
    errno.EIO: "check the disk that it is on",
}


class EvinterpError(Exception):
    """A one-line message that names the file or option, the cause and the remedy."""


class NotAVideo(EvinterpError):
    """No video was found in a file, which may be something else altogether."""


class Unusable(EvinterpError):
    """The cause and the remedy, from code that does not know the file's name. `reading` adds that."""


def temporary_folder_error(path: Path, error: OSError) -> EvinterpError:
    return EvinterpError(
        f"{tempfile.tempdir or 'the temporary folder'}: cannot hold the working copy of {path.name} "
        f"({error.strerror}); free some space there, or set TMPDIR to another folder"
    )


@contextmanager
def reading(path: Path, *library_errors: type[BaseException]) -> Iterator[None]:
    """Reports a failure to parse as damage to the file, unless the system says that the cause lies elsewhere."""
    try:
        yield
    except Unusable as error:
        raise EvinterpError(f"{path}: {error}") from error
    except PARSE_ERRORS + library_errors as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())[:120] or type(error).__name__
        if isinstance(error, OSError) and error.errno in _NO_ROOM:  # readers write only temporary files
            raise temporary_folder_error(path, error) from error
        if isinstance(error, OSError) and error.errno in _NOT_THE_CONTENT:
            raise EvinterpError(f"{path}: cannot be read ({cause}); {_NOT_THE_CONTENT[error.errno]}") from error
        raise EvinterpError(f"{path}: damaged or incomplete ({cause}); copy or export it again") from error
