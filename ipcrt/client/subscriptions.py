"""Subscribing to topics and watching apps. The lifeline repeats both after a reconnection."""

from ipcrt import control, names
from ipcrt.client.lifeline import Lifeline
from ipcrt.client.operation import Operation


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
