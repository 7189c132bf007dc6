"""The metrics endpoint's process, which the supervisor runs while [metrics] has `listen`."""

from ipcrt._daemon.common.supervised import Supervised
from ipcrt._daemon.metrics.endpoint import Endpoint


async def serve(process: Supervised) -> None:
    endpoint = Endpoint(process.home)
    async for in_force in process.configurations():
        await endpoint.configure(in_force.metrics)


if __name__ == "__main__":
    Supervised("metrics").run(serve)
