"""Signatures, by which this system recognises an address that it made when that comes back."""

import hmac
import secrets

from ipcrt._daemon.dispatcher.base.storage import Storage
from ipcrt._daemon.store import tables

SIGNATURE_DIGITS = 16
_KEY = "secret"


class Signer:
    def __init__(self, storage: Storage, state: dict[str, bytes]) -> None:
        self._secret = state.get(_KEY) or secrets.token_bytes(32)
        if _KEY not in state:
            storage.write([tables.put_state(_KEY, self._secret)])

    def sign(self, *parts: object) -> str:
        return hmac.digest(self._secret, ascii(parts).encode(), "sha256").hex()[:SIGNATURE_DIGITS]

    def signed(self, signature: str, *parts: object) -> bool:
        return hmac.compare_digest(signature.encode(), self.sign(*parts).encode())
