"""The RabbitMQ gateway's process, which the supervisor runs while a queue has a `broker`."""

import asyncio

from ipcrt._config.brokers import Broker
from ipcrt._daemon.common.supervised import Supervised
from ipcrt._daemon.gateways.rabbitmq import decoders
from ipcrt._daemon.gateways.rabbitmq.cluster import Cluster
from ipcrt._daemon.gateways.rabbitmq.tasks import end, end_all_others
from ipcrt._daemon.gateways.rabbitmq.worker import run_worker


async def serve(process: Supervised) -> None:
    running: dict[str, tuple[tuple[str, Broker], asyncio.Task[None]]] = {}

    async with asyncio.TaskGroup() as group:
        async for in_force in process.configurations():
            wanted = {
                queue: (settings.broker, in_force.broker[settings.broker])
                for queue, settings in in_force.queue.items()
                if settings.broker
            }
            changed = [queue for queue in running if running[queue][0] != wanted.get(queue)]
            await end([running.pop(queue)[1] for queue in changed])
            for queue in wanted.keys() - running.keys():
                cluster = Cluster(process.home, *wanted[queue])
                running[queue] = wanted[queue], group.create_task(run_worker(cluster, queue))
        await end([task for _, task in running.values()])
    await end_all_others()


if __name__ == "__main__":
    decoders.install()
    Supervised("rabbitmq gateway").run(serve)
