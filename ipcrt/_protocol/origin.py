"""What many messages have in common, in the form that the core and the store keep."""

from typing import Self

from msgspec import Struct, structs

from ipcrt._base import names
from ipcrt._core import lib

_OUTCOMES = (
    "expired receiver_gone no_such_queue denied too_many_deliveries evicted deleted too_large "
    "no_route unreachable corrupt"
)
REASONS: dict[int, str] = {
    getattr(lib, f"IPCRT_{name.upper()}"): name for name in _OUTCOMES.split()
}


class Origin(Struct, frozen=True):
    """Addresses are spelt in full. The texts are those of enum ipcrt_origin_field."""

    id_prefix: int
    sender: str
    type: str
    to: str
    confirm_to: str = ""
    topic: str = ""
    path: str = ""  # the systems passed, a line each
    epoch: str = ""  # in a transmission queue: that of the dispatcher that put it there, in hex
    relay: str = ""  # from another system: what an answer must carry back
    reply_to: str = ""  # of a request

    def encode(self) -> bytes:
        fields = *structs.astuple(self)[1:], ""
        return self.id_prefix.to_bytes(8, "little") + "\0".join(fields).encode()

    def checked(self) -> Self:
        """For an origin from another system. Raises ValueError."""
        if None in (names.split_address(address)[1] for address in (self.sender, self.to)):
            raise ValueError("an address without its system")
        for system in self.path.split("\n"):
            names.check_name(system, "system")
        if self.type:
            names.check_type(self.type)
        if self.topic:
            names.check_name(self.topic, "topic")
        if self.reply_to and not names.split_address(self.reply_to)[0].startswith(
            names.REPLY_PREFIX
        ):
            raise ValueError("a request with no reply address")
        return self

    @classmethod
    def decode(cls, encoded: bytes) -> Self:
        return cls(int.from_bytes(encoded[:8], "little"), *encoded[8:-1].decode().split("\0"))


FIELDS = Origin.__struct_fields__[1:]
assert all(getattr(lib, f"IPCRT_{name.upper()}_FIELD") == at for at, name in enumerate(FIELDS))


def message_id(prefix: int, serial: int) -> str:
    """The prefix is random for each connection; the serial is a position in its FIFOOut."""
    return f"{prefix:016x}{serial:016x}"
