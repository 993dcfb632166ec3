"""The errors that the panel shows and scripts catch."""

from collections.abc import Iterator
from contextlib import contextmanager

from prostate_cad.common import errors as engine_errors


class CadError(RuntimeError):
    """An operation failed. The message is written for the user."""


class InputError(CadError):
    """Invalid input: the command line's exit status 2."""


class Cancelled(CadError):
    """The task was cancelled by the user, or by closing the scene."""


class UnknownSourceError(InputError):
    """A batch was run under another account, so the location of its studies is unknown."""


@contextmanager
def translate_input_errors() -> Iterator[None]:
    """Re-raise an `InputError` of `prostate_cad.common` as this module's `InputError`."""
    try:
        yield
    except engine_errors.InputError as error:
        raise InputError(str(error)) from error
