"""The metrics endpoint's process, which the supervisor runs while [metrics] has `listen`."""

import asyncio
import logging
from functools import partial

from ipcrt._config.links import split_host_port
from ipcrt._daemon.common.supervised import Supervised
from ipcrt._daemon.metrics.endpoint import MAX_REQUEST_BYTES, Endpoint, read_token

log = logging.getLogger("ipcrt.metrics")


async def serve(process: Supervised) -> None:
    endpoint, server, address = Endpoint(process.home), None, None
    listen = partial(asyncio.start_server, endpoint.serve, limit=MAX_REQUEST_BYTES)
    async for in_force in process.configurations():
        endpoint.token = None if in_force.metrics.public else read_token(process.home)
        if address != in_force.metrics.listen:
            if server:
                server.close()
            if address := in_force.metrics.listen:
                server = await listen(*split_host_port(address))
                log.info("listening on %s", address)


if __name__ == "__main__":
    Supervised("metrics").run(serve)
