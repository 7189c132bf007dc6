"""Users and groups, which the configuration may give by name or by number."""

import grp
import pwd
from collections.abc import Callable

_MAX_ID = 2**32 - 2


def user_id(user: str | int) -> int:
    return _look_up(user, "user", lambda name: pwd.getpwnam(name).pw_uid)


def group_id(group: str | int) -> int:
    return _look_up(group, "group", lambda name: grp.getgrnam(name).gr_gid)


def user_name(uid: int) -> str:
    """The user's name, or its number if it has none."""
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _look_up(account: str | int, kind: str, find: Callable[[str], int]) -> int:
    text = str(account)
    if text.isdecimal() and int(text) <= _MAX_ID:
        return int(text)
    try:
        return find(text)
    except KeyError:
        raise ValueError(
            f"this machine has no {kind} {account!r}; check the spelling, or give its number"
        ) from None
