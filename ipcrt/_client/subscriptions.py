"""Subscribing to topics and watching apps. The lifeline repeats both after a reconnection."""

from ipcrt._base import names
from ipcrt._client.lifeline import Lifeline
from ipcrt._client.operation import Operation
from ipcrt._protocol import control


def subscribe(lifeline: Lifeline, pattern: str) -> Operation[None]:
    pattern = str(names.check_topic_pattern(pattern))
    return lifeline.call(
        control.Subscribe([pattern]), apply=lambda *_: lifeline.topics.add(pattern)
    )


def unsubscribe(lifeline: Lifeline, pattern: str) -> Operation[None]:
    pattern = str(names.check_topic_pattern(pattern))
    request = control.Unsubscribe(pattern)
    return lifeline.call(request, apply=lambda *_: lifeline.topics.discard(pattern))


def watch(lifeline: Lifeline, pattern: str) -> Operation[None]:
    pattern = str(names.check_watch_pattern(pattern))
    return lifeline.call(control.Watch(pattern), apply=lambda *_: lifeline.watches.add(pattern))
