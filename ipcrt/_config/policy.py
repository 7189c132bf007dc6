"""Who may do what.

A [[deny]] that fits always wins. Short of one, the user who runs the system may do anything,
and everyone else what an [[allow]] grants. Each check raises Denied, or returns why it allows.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from msgspec import Struct

from ipcrt._base import names
from ipcrt._config import accounts
from ipcrt._config.model import Config
from ipcrt._config.rules import ANYONE, Rule
from ipcrt.errors import Denied

Steps = Sequence[tuple[str, str]]
RuleTest = Callable[[Rule], bool]


class Who(Struct, frozen=True):
    """An app, and what authenticated it: the kernel, a link (`system`) or a gateway (`login`)."""

    app: str
    uid: int | None = None
    gids: frozenset[int] = frozenset()
    system: str | None = None
    login: str | None = None

    @property
    def is_local_user(self) -> bool:
        return self.uid is not None and self.system is None and self.login is None

    @property
    def principal(self) -> tuple[str, str]:
        """The key and value by which a rule would name it."""
        if self.system is not None:
            return "system", self.system
        if self.login is not None:
            return "login", self.login
        return "user", "unknown" if self.uid is None else accounts.user_name(self.uid)


class _NumberedRule:
    """A rule, with its place in the file and its accounts looked up."""

    def __init__(self, table: str, number: int, rule: Rule, local_system: str) -> None:
        self.label = f"[[{table}]] number {number}"
        self.rule = rule
        self._local_system = local_system
        self._uid = (
            None if rule.user is None or rule.user == ANYONE else accounts.user_id(rule.user)
        )
        self._gid = None if rule.group is None else accounts.group_id(rule.group)

    def fits_principal(self, who: Who) -> bool:
        rule = self.rule
        if rule.system is not None:
            return who.system is not None and names.matches(rule.system, who.system)
        if rule.login is not None:
            return who.login is not None and names.matches(rule.login, who.login)
        if not rule.has_subject():
            return True
        return who.is_local_user and self._uid in (None, who.uid) and self._gid in (None, *who.gids)

    def fits(self, who: Who) -> bool:
        pattern = names.full_pattern(self.rule.app or "*", self.rule.system or self._local_system)
        address = f"{who.app}@{who.system or self._local_system}"
        return self.fits_principal(who) and names.matches(pattern, address)


class Policy:
    def __init__(self, config: Config, owner_uid: int, local_system: str) -> None:
        self._owner_uid = owner_uid
        self._local_system = local_system
        self._allow = self._number("allow", config.allow)
        self._deny = self._number("deny", config.deny)

    def check_connect(self, who: Who, generated: bool) -> str:
        """Anyone whom an [[allow]] is for may connect under a generated name."""
        if generated:
            self._check_denials(who, "connect", lambda rule: False)
            rules = (allow for allow in self._allow if allow.fits_principal(who))
            return self._why_allowed(who, "connect", rules, "its rights")
        return self._check(
            who,
            "connect under that name",
            lambda rule: _any_matches(rule.names, who.app),
            f'names = ["{who.app}"]',
        )

    def check_send(self, who: Who, steps: Steps, type: str | None) -> str:
        """`steps` are those of `Config.resolve`; a rule may name any of them."""
        remedy = f'send = ["{self._address(steps[0])}"]'
        return self._check(who, self._sending(steps, type), self._sends(steps, type), remedy)

    def check_publish(self, who: Who, topic: str, type: str | None) -> str:
        covers = self._sends([(topic, self._local_system)], type)
        return self._check(who, f"publish to {topic!r}", covers, f'send = ["{topic}"]')

    def check_not_barred(self, who: Who, steps: Steps, type: str | None) -> None:
        """A subscription is no way round a [[deny]] on its queue."""
        self._check_denials(who, self._sending(steps, type), self._sends(steps, type))

    def _sending(self, steps: Steps, type: str | None) -> str:
        return f"send{f' type {type!r}' if type else ''} to {self._route(steps)}"

    def _sends(self, steps: Steps, type: str | None) -> RuleTest:
        def covers(rule: Rule) -> bool:
            if rule.types is None:
                return self._names_a_step(rule.send, steps)
            fits_address = rule.send is None or self._names_a_step(rule.send, steps)
            return fits_address and _any_matches(rule.types, type or "")

        return covers

    def check_subscribe(self, who: Who, pattern: str, wholly: bool = False) -> str:
        """Whether it may receive some of the topics that fit, or with `wholly` all of them."""
        wanted = f"{pattern}@{self._local_system}"

        def test(fits: Callable[[str, str], bool]) -> RuleTest:
            return lambda rule: any(
                fits(names.full_pattern(each, self._local_system), wanted)
                for each in rule.recv or ()
            )

        all_of, some_of = test(names.matches), test(names.overlap)
        grants, forbids = (all_of, some_of) if wholly else (some_of, all_of)
        self._check_denials(who, action := f"subscribe to {pattern!r}", forbids)
        rules = (allow for allow in self._allow if allow.fits(who) and grants(allow.rule))
        return self._why_allowed(who, action, rules, f'recv = ["{pattern}"]')

    def may_send_some_type(self, who: Who, steps: Steps) -> bool:
        """Whether it may send there untyped, or with a type that one of its rules names."""
        named = (type for allow in self._allow for type in allow.rule.types or ())
        for type in (None, *named):
            with suppress(Denied):
                return bool(self.check_send(who, steps, type))
        return False

    def check_recv(self, who: Who, steps: Steps) -> str:
        return self._check_queue(who, "recv", f"receive from {self._route(steps)}", steps)

    def check_declare(self, who: Who, queue: str) -> str:
        action = f"declare, alter, purge or delete {queue!r}"
        return self._check_queue(who, "declare", action, [(queue, self._local_system)])

    def check_admin(self, who: Who) -> str:
        action = "administer the system"
        return self._check(who, action, lambda rule: bool(rule.admin), "admin = true")

    def _check_queue(self, who: Who, key: str, action: str, steps: Steps) -> str:
        def covers(rule: Rule) -> bool:
            return self._names_a_step(getattr(rule, key), steps)

        if steps[-1] != (names.DEAD_QUEUE, self._local_system):
            return self._check(who, action, covers, f'{key} = ["{self._address(steps[0])}"]')
        # Dead letters hold everyone's messages, so no wildcard or alias opens them.
        self._check_denials(who, action, covers)
        exact = {names.DEAD_QUEUE, f"{names.DEAD_QUEUE}@{self._local_system}"}
        for allow in self._allow:
            if allow.fits(who) and exact.intersection(getattr(allow.rule, key) or ()):
                return allow.label
        remedy = f'{key} = ["{names.DEAD_QUEUE}"] or admin = true'
        return self._check(who, action, lambda rule: bool(rule.admin), remedy)

    def _check(self, who: Who, action: str, covers: RuleTest, remedy: str) -> str:
        self._check_denials(who, action, covers)
        rules = (allow for allow in self._allow if allow.fits(who) and covers(allow.rule))
        return self._why_allowed(who, action, rules, remedy)

    def _check_denials(self, who: Who, action: str, covers: RuleTest) -> None:
        for deny in self._deny:
            if deny.fits(who) and (not deny.rule.has_actions() or covers(deny.rule)):
                reason = f"{deny.label} forbids it. To permit it, change that rule"
                raise _denial(who, action, reason)

    def _why_allowed(
        self, who: Who, action: str, rules: Iterable[_NumberedRule], remedy: str
    ) -> str:
        if who.is_local_user and who.uid == self._owner_uid:
            return "that user runs the system, and no [[deny]] forbids it"
        for allow in rules:
            return allow.label
        key, value = who.principal
        reason = (
            f'no [[allow]] grants it. To permit it, add one with {key} = "{value}" and {remedy}'
        )
        raise _denial(who, action, reason)

    def _number(self, table: str, rules: Sequence[Rule]) -> list[_NumberedRule]:
        return [_NumberedRule(table, *entry, self._local_system) for entry in enumerate(rules, 1)]

    def _names_a_step(self, patterns: list[str] | None, steps: Steps) -> bool:
        full = [names.full_pattern(pattern, self._local_system) for pattern in patterns or ()]
        return any(_any_matches(full, f"{name}@{system}") for name, system in steps)

    def _address(self, step: tuple[str, str]) -> str:
        return str(names.Address(*step, local=step[1] == self._local_system))

    def _route(self, steps: Steps) -> str:
        first, last = self._address(steps[0]), self._address(steps[-1])
        return repr(first) if len(steps) == 1 else f"{first!r} (an alias of {last!r})"


def _any_matches(patterns: list[str] | None, text: str) -> bool:
    return any(names.matches(pattern, text) for pattern in patterns or ())


def _denial(who: Who, action: str, reason: str) -> Denied:
    key, value = who.principal
    subject = f"app {who.app!r} of {key} {value!r}" if who.app else f"{key} {value!r}"
    return Denied(f"{subject} may not {action}: {reason} in ipcrt.toml and run `ipcrt reload`")
