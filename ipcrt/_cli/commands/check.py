"""`ipcrt check`: the configuration, and what its policy would decide. Nothing need be running."""

import os
import pwd
import socket
from contextlib import nullcontext, suppress
from typing import Annotated

import typer

from ipcrt import _config as config
from ipcrt._base import exit_codes, names, owner
from ipcrt._base.home import Home
from ipcrt._cli import output
from ipcrt._cli.options import HomeOption, JsonOption
from ipcrt._config import accounts
from ipcrt._config.files import check_named_files
from ipcrt._config.policy import Policy, Who
from ipcrt._daemon.links.protocol.routing import Router
from ipcrt._protocol import counters
from ipcrt.errors import ConfigError, Denied, NoRuntime


def check(
    file: Annotated[
        str | None, typer.Argument(metavar="FILE", help="A file to check in place of the home's.")
    ] = None,
    explain: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Say whether a send to it is allowed.")
    ] = None,
    user: Annotated[
        str | None, typer.Option("--user", metavar="USER", help="The sending user; else you.")
    ] = None,
    login: Annotated[
        str | None, typer.Option(metavar="NAME", help="A STOMP login, in place of a user.")
    ] = None,
    app: Annotated[
        str | None, typer.Option(metavar="NAME", help="The sending app; else an unnamed one.")
    ] = None,
    type: Annotated[
        str | None, typer.Option("--type", metavar="TYPE", help="The message's type.")
    ] = None,
    home: HomeOption = None,
    json: JsonOption = False,
) -> None:
    """Validate the configuration, or explain its policy.

    Exits with 78 if the file is bad or names a file that is missing, and with 77 if the send in
    question would be denied.

      ipcrt check
      ipcrt check --explain orders --user www-data --app web-1
    """
    located = Home.locate(home)
    path = file or located.config_path
    with owner.as_root() if file else nullcontext():  # Root may name a file of its own.
        exists, data = os.path.exists(path), config.read_bytes(path)
    if file is not None and not exists:
        raise ConfigError(f"{file}: no such file")
    settings = config.parse(data, path)
    if explain is not None:
        who = _login(settings, login, user, app) if login else _sender(user, app)
        return _explain(settings, located, who, explain, type, json)
    check_named_files(settings, located, path)
    if user or login or app or type:
        raise ValueError("--user, --login, --app and --type go with --explain ADDRESS")
    if json:
        output.say_json({"path": path, "exists": exists, "config": settings})
    elif exists:
        queues = output.counted(len(settings.queue), "queue")
        rules = output.counted(len(settings.allow) + len(settings.deny), "rule")
        output.say(f"{path} is valid: {queues}, {rules}.")
    else:
        output.say(f"There is no {path}, so the defaults apply.")


def _explain(
    settings: config.Config, home: Home, who: Who, address: str, type: str | None, as_json: bool
) -> None:
    system = system_name(settings, home)
    uid = os.stat(home.data_path).st_uid if os.path.exists(home.data_path) else os.geteuid()
    policy = Policy(settings, uid, system)
    steps = settings.resolve(address, system)
    route = [names.Address(*step, local=step[1] == system) for step in steps]
    try:
        policy.check_connect(who, generated=not who.app)
        allowed, reason = True, policy.check_send(who, steps, type)
    except Denied as denial:
        allowed, reason = False, str(denial)
    target = steps[-1][1]
    via = None if target == system else Router(settings).hops(target)
    if as_json:
        output.say_json({"allowed": allowed, "reason": reason, "route": route, "via": via})
    else:
        output.say(
            f"{'Allowed' if allowed else 'Denied'}: {reason}.", f"Route: {' -> '.join(route)}"
        )
        if via:
            output.say(f"Via: {', else '.join(via)}. The policy of {target!r} applies too.")
        elif target != system:
            output.say(f"It cannot be sent: no [link] or [route] leads to {target!r}.")
    if not allowed:
        raise typer.Exit(os.EX_NOPERM)
    if target != system and not via:
        raise typer.Exit(exit_codes.FAILURE)


def _login(settings: config.Config, login: str, user: str | None, app: str | None) -> Who:
    if user:
        raise ValueError("a sender is a --user or a --login, not both")
    if login not in settings.stomp.login:
        raise ValueError(f"there is no [stomp.login] named {login!r}")
    return Who(app or "", login=login)


def _sender(user: str | None, app: str | None) -> Who:
    uid = owner.invoking_user() if user is None else accounts.user_id(user)
    gids: list[int] = []
    with suppress(KeyError):  # A bare number has no groups on record.
        entry = pwd.getpwuid(uid)
        gids = os.getgrouplist(entry.pw_name, entry.pw_gid)
    return Who("" if app is None else names.check_name(app), uid, frozenset(gids))


def system_name(settings: config.Config, home: Home) -> str:
    """The name that the system has, or will have when it starts."""
    if settings.system:
        return settings.system
    with suppress(NoRuntime, Denied):
        return counters.read(home).system
    with suppress(OSError), open(os.path.join(home.data_path, "system"), "rb") as fixed:
        return fixed.read().decode("utf-8-sig").strip()
    return socket.gethostname()
