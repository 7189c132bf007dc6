"""Opening and closing a blocking app, with the options that `ipcrt.connect` does not have."""

import os

from ipcrt._client.app import App, new_reconnector
from ipcrt._client.operation import run


def connect(
    name: str | None,
    home: str | os.PathLike[str] | None,
    reconnect_timeout: float,
    *,
    login: str | None = None,
    acks: bool = False,
) -> App:
    """`login` and `acks` are those of `control.Hello`. The app is not closed at exit."""
    app = App(
        reconnector := new_reconnector(name, home, reconnect_timeout, {}, login=login, acks=acks)
    )
    run(reconnector.open(app))
    return app


def close_in_order(app: App) -> None:
    """As `App.close`, but an error that is being handled does not count against held messages."""
    run(app._reconnector.close())
