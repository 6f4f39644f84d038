"""Writing a file so that nothing is lost or leaked: it appears whole, or not at all."""

import os
import secrets
import signal
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bayesnorm.arguments import FilePath
from bayesnorm.errors import InputError

_OWNER_ONLY = 0o600


@contextmanager
def replacing(
    path: FilePath, kind_of: Callable[[Path], object], *, private: bool = False
) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block ends without an error.

    Every output is written so. It replaces only an empty file or one of its own kind, which is one
    for which `kind_of` gives the same. A `private` file is readable by its owner alone from the
    moment that it exists. Any other keeps the mode of the file that it replaces.
    """
    target = writable(path)
    scratch = target.with_name(f".{secrets.token_hex(6)}.partial{target.suffix}")
    allowed = _OWNER_ONLY if private else 0o666
    with _exiting_on_sigterm():
        try:
            if target.exists():
                scratch.touch(_OWNER_ONLY, exist_ok=False)
                scratch.chmod(target.stat().st_mode & allowed)
            else:
                scratch.touch(allowed, exist_ok=False)
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            require_kind(path, kind_of, kind_of(scratch))
            scratch.replace(target)
        except OSError as error:
            if error.errno and error.filename in (None, str(scratch)):
                error.filename = os.fspath(path)
            raise
        finally:
            scratch.unlink(missing_ok=True)


def writable(path: FilePath) -> Path:
    """`path` in full, unless no file can be put there."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: its folder does not exist.")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is not a regular file.")
    return target


def require_kind(path: FilePath, kind_of: Callable[[Path], object], kind: object) -> None:
    """Refuse if a file at `path` holds anything but this `kind` of output."""
    if not (target := writable(path)).exists() or not target.stat().st_size:
        return
    with suppress(OSError, ValueError, KeyError, EOFError, RuntimeError, zlib.error):
        if kind_of(target) == kind:
            return
    raise would_be_lost(path, "another kind of data")


def would_be_lost(path: FilePath, what: str) -> InputError:
    return InputError(
        f"{path} holds {what}, which would be lost. Choose another path, or delete that file first."
    )


def first_bytes(count: int) -> Callable[[Path], bytes]:
    """A `kind_of` for outputs that all start alike."""

    def start(path: Path) -> bytes:
        with path.open("rb") as file:
            return file.read(count)

    return start


@contextmanager
def locked(path: FilePath) -> Iterator[None]:
    """Wait until no other thread or process is updating `path`. A thread may enter it twice."""
    from filelock import FileLock

    target = writable(path)
    marker = target.with_name(f".{target.name}.lock")
    with FileLock(marker, is_singleton=True) as lock:
        try:
            yield
        finally:
            if (
                lock.lock_counter == 1
            ):  # whoever is waiting sees that it has gone, and makes another
                with suppress(OSError):
                    marker.unlink()


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Let `finally` clauses run on SIGTERM, unless the program has a handler of its own."""
    in_charge = threading.current_thread() is threading.main_thread()
    if not in_charge or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, _exit)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _exit(number: int, _: object) -> None:
    raise SystemExit(128 + number)
