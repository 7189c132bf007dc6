"""The app that stands for one STOMP client."""

from ipcrt._base import names
from ipcrt._base.home import Home
from ipcrt._client.extended.aio import GatewayApp
from ipcrt.errors import Error, NoRuntime


class Client(GatewayApp):
    def __init__(self, home: Home, login: str, name: str | None) -> None:
        name = None if name is None else str(names.check_own_name(name))
        # With acks, what never reaches the client becomes a dead letter.
        super().__init__(home, name, login=login, acks=True)

    async def watch_runtime(self) -> None:
        """Raise when the dispatcher ends the connection."""
        await self.disconnected()
        raise cut_off()


def cut_off() -> Error:
    return NoRuntime("the runtime has stopped or restarted, or the login has lost its rights")
