"""What was sent and what became of it, checked against the guarantees."""

from ipcrt._core import lib
from ipcrt._protocol.origin import REASONS

from .intake import SIZES
from .network import DEAD_LETTER_AFTER


class Ledger:
    def __init__(self, world):
        self.world, self.messages, self._latest = world, {}, {}

    def _note(self, message, outcome):
        self.world.log(message, outcome)
        self.world.seen[outcome] += 1
        message.outcomes.append(outcome)
        assert message.excused or len(message.outcomes) == 1, (
            f"doubled: {message} {message.outcomes}"
        )

    def arrive(self, message):
        self._note(message, "arrived")
        self.world.seen["large"] += len(message.payload) > 4096
        if not message.excused:
            assert self._latest.get(message.key, 0) < message.number, f"reordered: {message}"
            self._latest[message.key] = message.number

    def dead_letter(self, message, outcome):
        self._note(message, REASONS[outcome])
        rules, waited = self.world.rules_used, self.world.now - message.sent_at
        timeout = DEAD_LETTER_AFTER[message.source]
        deserved = {
            lib.IPCRT_NO_SUCH_QUEUE: message.key[1].partition("@")[0] not in SIZES,
            lib.IPCRT_DENIED: message.type == "denied",
            lib.IPCRT_NO_ROUTE: "closed" in rules
            or ("narrow" in rules and message.type == "secret"),
            lib.IPCRT_UNREACHABLE: timeout.isdigit() and waited >= int(timeout) - 1e-6,
        }
        assert deserved[outcome], f"{message} did not deserve {REASONS[outcome]}"

    def check_nothing_is_lost(self):
        lost = [one for one in self.messages.values() if not one.outcomes and not one.excused]
        assert not lost, f"lost: {lost}"
