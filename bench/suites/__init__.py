"""The suites. To add one, write a module with a list of cases and name it here."""

from bench.suites import (
    aio,
    footprint,
    links,
    local,
    patterns,
    pools,
    queue,
    replicated,
    scaling,
    slow_disk,
    stomp,
    store,
    sweep,
)

SUITES = {
    "local": local.CASES,
    "aio": aio.CASES,
    "footprint": footprint.CASES,
    "pools": pools.CASES,
    "queue": queue.CASES,
    "store": store.CASES,
    "slow-disk": slow_disk.CASES,
    "links": links.CASES,
    "replicated": replicated.CASES,
    "stomp": stomp.CASES,
    "patterns": patterns.CASES,
    "sweep": sweep.CASES,
    "scaling": scaling.CASES,
}
