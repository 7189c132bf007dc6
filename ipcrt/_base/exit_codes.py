"""The exit status that stands for each kind of failure, after sysexits.h."""

import os

from ipcrt import errors

FAILURE = 1
USAGE = 2

_CODES: dict[type[Exception], int] = {
    errors.NoRuntime: os.EX_UNAVAILABLE,
    errors.StoreError: os.EX_IOERR,
    errors.Timeout: os.EX_TEMPFAIL,
    errors.Denied: os.EX_NOPERM,
    errors.ConfigError: os.EX_CONFIG,
}


def code_for(error: Exception) -> int:
    return _CODES.get(type(error), FAILURE)


def error_for(code: int, reason: str) -> Exception:
    return next((kind for kind in _CODES if _CODES[kind] == code), errors.Error)(reason)
