"""Subscribing to topics and watching apps. The reconnector repeats both after a reconnection."""

from ipcrt._base import names
from ipcrt._client.connection import Reconnector
from ipcrt._client.operation import Operation
from ipcrt._protocol import control


def subscribe(reconnector: Reconnector, pattern: str) -> Operation[None]:
    pattern = str(names.check_topic_pattern(pattern))
    return reconnector.call(
        control.Subscribe([pattern]), apply=lambda *_: reconnector.topics.add(pattern)
    )


def unsubscribe(reconnector: Reconnector, pattern: str) -> Operation[None]:
    pattern = str(names.check_topic_pattern(pattern))
    request = control.Unsubscribe(pattern)
    return reconnector.call(request, apply=lambda *_: reconnector.topics.discard(pattern))


def watch(reconnector: Reconnector, pattern: str) -> Operation[None]:
    pattern = str(names.check_watch_pattern(pattern))
    return reconnector.call(
        control.Watch(pattern), apply=lambda *_: reconnector.watches.add(pattern)
    )
