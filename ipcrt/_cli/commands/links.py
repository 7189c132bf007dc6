"""`ipcrt id`, `ipcrt ping` and `ipcrt link ...`"""

import math
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Annotated, cast

import typer

from ipcrt import _config as config
from ipcrt._base import names
from ipcrt._base.home import Home
from ipcrt._cli import output, status
from ipcrt._cli.commands.check import system_name
from ipcrt._cli.options import ForceOption, HomeOption, JsonOption, as_owner, confirm, group
from ipcrt._config.links import parse_fingerprint
from ipcrt._protocol import admin, control, counters
from ipcrt._protocol.settings import parse_seconds
from ipcrt.errors import ConfigError, Conflict, Denied, NoRuntime, Timeout

if TYPE_CHECKING:
    from ipcrt._config.editing import Editor

_MAX_PING_SECONDS = 25  # Within the time for which admin.ask waits.

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The other system's name.")]


def id(
    next: Annotated[
        bool, typer.Option("--next", help="Show the next key's fingerprint; make it if need be.")
    ] = False,
    switch: Annotated[bool, typer.Option("--switch", help="Put the next key in use.")] = False,
    home: HomeOption = None,
    json: JsonOption = False,
) -> None:
    """Print this system's fingerprint, which its neighbours need.

    The key is made on first use. To change it, add the fingerprint from --next to each
    neighbour's link, and then --switch. No message is lost.

      ipcrt id
      ipcrt id --next
      ipcrt id --switch
    """
    from ipcrt._config.editing import locked
    from ipcrt._daemon.links.bridge import identity

    located = Home.locate(home)
    if next and switch:
        raise ValueError("give --next first, tell the neighbours, and then give --switch")
    with locked(located) if next or switch else nullcontext():
        if switch:
            identity.switch_to_next_key(located)
            try:
                _reload_if_running(located)
            except (ConfigError, Denied) as error:
                error.add_note("the key was switched, and open links take it up at the next reload")
                raise
        fingerprint = (identity.next_key if next else identity.KeyFile)(located).fingerprint()
    if json:
        system = system_name(config.load(located.config_path), located)
        output.say_json({"system": system, "fingerprint": fingerprint})
    else:
        output.say(fingerprint)


def ping(
    system: Annotated[str, typer.Argument(metavar="SYSTEM", help="A linked or routed system.")],
    timeout: Annotated[str, typer.Option(metavar="SECONDS", help="Give up after so long.")] = "5",
    home: HomeOption = None,
    json: JsonOption = False,
) -> None:
    """Time a round trip to another system's dispatcher, and show the path.

    Exits with 75 if no answer comes.

      ipcrt ping depot
    """
    pong = _ping(Home.locate(home), names.check_name(system, "system name"), parse_seconds(timeout))
    if json:
        output.say_json(pong)
    else:
        path = " -> ".join(pong.path)
        output.say(f"{system} answered in {output.duration(pong.round_trip)}: {path}")


def _ping(home: Home, system: str, seconds: float) -> control.Pong:
    rounds = max(math.ceil(seconds / _MAX_PING_SECONDS), 1)
    for _ in range(rounds):
        with suppress(Timeout):
            request = control.Ping(system, seconds / rounds)
            return cast(control.Pong, admin.ask(home, request, control.Pong))
    raise Timeout(f"{system!r} did not answer within {seconds:g} s; see `ipcrt link ls`")


def ls(home: HomeOption = None, json: JsonOption = False) -> None:
    """List the links, and the systems behind them that have a transmission queue.

    ipcrt link ls
    """
    links = counters.read(Home.locate(home)).links
    if json:
        output.say_json_list(links)
    elif links:
        status.show_links(links)
    else:
        output.say("There are no links; `ipcrt link add` makes one.")


def add(
    name: NameArgument,
    fingerprint: Annotated[
        list[str] | None,
        typer.Option(metavar="SHA256", help="What `ipcrt id` prints there; two while it changes."),
    ] = None,
    address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where it listens; else it dials.")
    ] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where this system is to listen.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Queues that it may send to; may be repeated."),
    ] = None,
    route: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Systems that lie behind it; may be repeated."),
    ] = None,
    home: HomeOption = None,
) -> None:
    """Add a link to ipcrt.toml, or change one, and put it in force.

    Do it on both systems. One must listen, and the other have its address.

      ipcrt link add shop --fingerprint sha256:... --listen 0.0.0.0:7400 --allow orders
      ipcrt link add depot --fingerprint sha256:... --address depot.example:7400
    """
    from ipcrt._config.editing import Editor, locked
    from ipcrt._daemon.links.bridge.identity import KeyFile

    located = Home.locate(home)
    with locked(located):
        editor = Editor(located.config_path)
        if not fingerprint and name not in editor.before.link:
            raise ValueError(f"a new link needs --fingerprint; `ipcrt id` on {name!r} prints it")
        if name == (here := system_name(editor.before, located)):
            raise ValueError(
                f"this system is named {name!r} too, and two systems cannot have one name; set "
                "another `system` in the ipcrt.toml of one"
            )
        own = KeyFile(located).fingerprint()
        if own in map(parse_fingerprint, fingerprint or ()):
            raise ValueError(f"that is this system's own fingerprint; run `ipcrt id` on {name!r}")
        pinned = fingerprint[0] if fingerprint and len(fingerprint) == 1 else fingerprint or None
        given = {"address": address, "fingerprint": pinned}
        editor.set_link(name, {key: value for key, value in given.items() if value is not None})
        if listen is not None:
            editor.set_listen(listen)
        for pattern in route or ():
            editor.add_hop(pattern, name)
        if allow:
            editor.allow(name, allow)
        after = editor.save()
        state = _put_in_force(editor, located)
    verb = "Changed" if name in editor.before.link else "Added"
    output.say(f"{verb} the link {name!r}{state}.")
    if name not in editor.before.link:
        output.say(f"There, add a link {here!r} with --fingerprint {own}")
    if not (after.link[name].address or after.bridge.listen):
        output.note(f"{name!r} cannot be reached until this system has --address or --listen")


def rm(name: NameArgument, force: ForceOption = False, home: HomeOption = None) -> None:
    """Remove a link from ipcrt.toml, with its routes and the rules that allow it by name.

    It asks first if messages are waiting for that system.

      ipcrt link rm depot
    """
    from ipcrt._config.editing import Editor, locked

    located = Home.locate(home)
    _check_link(config.load(located.config_path), name, located)
    with suppress(NoRuntime):  # Before the lock, so that no other command waits for the answer.
        queues, transmission = counters.read(located).queues, names.TRANSMISSION_PREFIX + name
        if held := sum(q.depth + q.unacked for q in queues if q.name == transmission):
            confirm(f"remove {name!r} with {output.counted(held, 'message')} waiting for it", force)
    with locked(located):
        editor = Editor(located.config_path)
        _check_link(editor.before, name, located)
        editor.remove_link(name)
        editor.save()
        state = _put_in_force(editor, located)
    output.say(f"Removed the link {name!r}{state}.")


def _check_link(settings: config.Config, name: str, home: Home) -> None:
    if name not in settings.link:
        raise Conflict(f"{home.config_path} has no link {name!r}; see `ipcrt link ls`")


def _put_in_force(editor: "Editor", home: Home) -> str:
    """Reload, or undo the edit. Returns the end of the sentence that reports the edit."""
    try:
        return "" if _reload_if_running(home) else "; the system is not running"
    except (ConfigError, Denied) as error:
        editor.restore()
        error.add_note("nothing was changed")
        raise


def _reload_if_running(home: Home) -> bool:
    try:
        admin.reload(home)
    except NoRuntime:
        return False
    return True


program = group("Manage links to other systems.", ls, as_owner(add), as_owner(rm))
