"""The [[allow]] and [[deny]] tables, as written. policy.py gives them their meaning."""

from ipcrt._base import names
from ipcrt._config import accounts
from ipcrt._protocol.settings import Table

ANYONE = "*"


class Rule(Table, kw_only=True):
    # Whom it is about: every field given must fit.
    user: str | int | None = None
    group: str | int | None = None
    system: str | None = None
    login: str | None = None
    app: str | None = None
    # What it grants or forbids.
    names: list[str] | None = None
    send: list[str] | None = None
    types: list[str] | None = None
    recv: list[str] | None = None
    declare: list[str] | None = None
    admin: bool | None = None

    def __post_init__(self) -> None:
        self._check_subject()
        for key in ("send", "recv"):
            for pattern in getattr(self, key) or ():
                names.check_pattern(pattern, f"`{key}` pattern")
        for key, forbidden in (("names", "@"), ("declare", "@"), ("types", "")):
            for pattern in getattr(self, key) or ():
                names.check_text(pattern, f"`{key}` pattern", forbidden)

    def _check_subject(self) -> None:
        is_local = self.user is not None or self.group is not None
        if is_local + (self.system is not None) + (self.login is not None) > 1:
            raise ValueError(
                "nobody is more than one of a local user, a linked `system` and a `login`; "
                "write a rule for each"
            )
        if self.user is not None and self.user != ANYONE:
            accounts.user_id(self.user)
        if self.group is not None:
            accounts.group_id(self.group)
        for key in ("system", "login"):
            if (pattern := getattr(self, key)) is not None:
                names.check_text(pattern, key, "@")
        if self.app is not None:
            names.check_pattern(self.app, "`app` pattern")

    def has_subject(self) -> bool:
        return any(who is not None for who in (self.user, self.group, self.system, self.login))

    def has_actions(self) -> bool:
        actions = self.names, self.send, self.types, self.recv, self.declare, self.admin
        return any(action is not None for action in actions)


class Allow(Rule, kw_only=True):
    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.has_subject():
            raise ValueError(
                'say whom it is for with `user`, `group`, `system` or `login` (user = "*" is '
                "every local user); `app` only narrows these, since apps choose their own names"
            )
        if self.types is not None and self.send is None:
            raise ValueError('`types` narrows `send`; add send = ["*"] to allow them anywhere')


class Deny(Rule, kw_only=True):
    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.has_subject() or self.app or self.has_actions()):
            raise ValueError("it is empty; say whom or what it forbids")
        if self.admin is False:
            raise ValueError("admin = false forbids nothing; admin = true forbids administration")
