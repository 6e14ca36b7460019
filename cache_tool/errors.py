"""The errors whose message is written for the user."""

import errno
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from keyword import iskeyword
from numbers import Integral, Real
from pathlib import Path
from typing import cast

flags = False  # Messages are written with the command line's flags. Unless this is set, they name Python's keywords.
_RENAMED = {"--sample-classes": "--classes"}  # In `rsa`. For a model, Python's `classes` is that flag.


def as_typed(flag: str) -> str:
    """A flag as the command line takes it. Messages spell each one like its keyword."""
    return _RENAMED.get(flag, flag)


def for_caller(text: str) -> str:
    """A message in the caller's terms. Quoted names and whole commands stay as they are."""

    def option(found: re.Match[str]) -> str:
        if flags or not found[1]:
            return as_typed(found[0])
        return f"`{found[1].replace('-', '_')}{'_' * iskeyword(found[1])}`"

    return re.sub(r"`[^`]*`|(?<!\w)'[^']*'|(?<![^\s(])--([a-z][a-z0-9-]*)", option, text)


class CachetoolError(Exception):
    """Something that you can put right. The message says how, and every other error of cachetool is one of these.

    Example:
        >>> try:
        ...     cache_tool.train(workspace, "animals", seeds=0)
        ... except cache_tool.CachetoolError as error:
        ...     print(error)
        `seeds` must be a whole number from 1 to 1,000, not 0.
    """

    def __str__(self) -> str:
        return for_caller(super().__str__())


class InputError(CachetoolError, ValueError):
    """An option, file or array that cannot be used. It is also a ValueError.

    Example:
        >>> issubclass(cache_tool.InputError, ValueError)
        True
    """


class DamageError(CachetoolError):
    """Stored data that is not what was written. ``verify`` rebuilds it.

    Example:
        >>> issubclass(cache_tool.DamageError, cache_tool.CachetoolError)
        True
    """


class NoCodeError(CachetoolError):
    """A user's own module is needed. A workspace stores no code, so only their command or program has it."""


class NoRoomError(CachetoolError):
    """The disk has less free space than something needs."""


def is_full(error: Exception) -> bool:
    """Whether the disk or a quota is what stopped the work."""
    return isinstance(error, NoRoomError) or getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the host or a device ran out of memory. cuBLAS and cuDNN have words of their own for that."""
    signs = "out of memory|allocate memory|STATUS_ALLOC_FAILED|unable to find (an engine|a valid cuDNN algorithm)"
    reported = isinstance(error, RuntimeError) and re.search(signs, str(error), re.IGNORECASE)
    return isinstance(error, MemoryError) or bool(reported)


def damaged(artifact: Path, what: str) -> DamageError:
    workspace = shlex.quote(str(artifact.parent.parent))
    return DamageError(f"{artifact} is damaged: {what}. Run `cachetool verify --workspace {workspace}` to rebuild it.")


@contextmanager
def blaming(problem: str) -> Iterator[None]:
    """For running a user's own code, which may raise anything."""
    try:
        yield
    except (CachetoolError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{problem}: {type(error).__name__}: {error}") from error


def some_of(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def one_of(what: str, given: object, choices: Sequence[object]) -> None:
    """Refuse a value that is not among the choices, and suggest the nearest."""
    if given in choices:
        return
    names = [str(choice) for choice in choices]
    near = get_close_matches(str(given).lower(), names, n=1)
    hint = f" Did you mean {near[0]}?" if near else ""
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    raise InputError(f"{what} {given!r:.120} is not known.{hint} Choose from: {listed}.")


def in_range(what: str, value: object, low: float, high: float, *, whole: bool = True) -> None:
    kind: type = Integral if whole else Real
    if isinstance(value, bool) or not (isinstance(value, kind) and low <= cast(float, value) <= high):
        number = "a whole number" if whole else "a number"
        raise InputError(f"{what} must be {number} from {low:,} to {high:,}, not {value!r:.80}.")
