"""Tasks that end together."""

import asyncio
from collections.abc import Collection, Coroutine
from typing import Any

_RECANCEL_SECONDS = 3


async def end(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancel them until they have ended.

    Once is not always enough: aiormq's tasks wait for one another as they end, and a call whose
    connection fails at that moment can raise that failure instead.
    """

    def cancel_again() -> None:
        if sum(task.cancel() for task in tasks):
            asyncio.get_running_loop().call_later(_RECANCEL_SECONDS, cancel_again)

    cancel_again()
    await asyncio.gather(*tasks, return_exceptions=True)


async def end_all_others() -> None:
    """Connections may still be closing, and would hang if `asyncio.run` cancelled their tasks."""
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        await end((await asyncio.wait(others, timeout=_RECANCEL_SECONDS))[1])


async def race(*coroutines: Coroutine[Any, Any, None]) -> None:
    """Run until one ends, then end the others, and raise what the first raised.

    A TaskGroup would overlook one that ends as cancelled, as aiormq's calls can on a dead channel.
    """
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await end(tasks)
    first = next(task for task in tasks if task in done)
    if first.cancelled():
        raise ConnectionAbortedError("the connection was closed")
    first.result()
