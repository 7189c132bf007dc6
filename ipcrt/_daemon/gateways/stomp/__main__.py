"""The STOMP listener's process, which the supervisor runs while [stomp] has `listen`."""

from ipcrt._daemon.common.supervised import Supervised
from ipcrt._daemon.gateways.stomp.listener import Listener


async def serve(process: Supervised) -> None:
    listener = Listener(process.home)
    try:
        async for in_force in process.configurations():
            await listener.configure(in_force)
    finally:
        await listener.stop()


if __name__ == "__main__":
    Supervised("stomp").run(serve)
