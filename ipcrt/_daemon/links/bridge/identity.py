"""A system's key. Its certificate is only the wrapping that TLS wants, and vouches for nothing."""

import hashlib
import os
import tempfile
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding

from ipcrt._base.home import Home, sync
from ipcrt.errors import ConfigError, Conflict, Denied

# Valid on any clock, since no two need agree.
_VALID_FROM, _VALID_UNTIL = datetime(1950, 1, 1), datetime(9999, 12, 31, 23, 59, 59)


def fingerprint_of(certificate: bytes) -> str:
    """Of the key in a DER certificate. Raises ValueError if it is not one."""
    try:
        return _key_fingerprint(x509.load_der_x509_certificate(certificate).public_key())
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise ValueError("its certificate cannot be read") from None


def _key_fingerprint(key: CertificatePublicKeyTypes) -> str:
    encoded = key.public_bytes(Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return f"sha256:{hashlib.sha256(encoded).hexdigest()}"


class KeyFile:
    """A private key and its certificate, made on first use."""

    def __init__(self, home: Home, name: str = "key.pem") -> None:
        self._home = home
        self.path = Path(home.data_path, name)

    def certificate(self) -> bytes:
        try:
            if not self.path.exists():
                self._create()
            return x509.load_pem_x509_certificate(self.path.read_bytes()).public_bytes(Encoding.DER)
        except PermissionError:
            raise Denied(f"only the user who runs the system can read {self.path}") from None
        except ValueError:
            raise ConfigError(
                f"{self.path} is damaged; restore it from a backup, or remove it and give the "
                "neighbours the new fingerprint that `ipcrt id` then prints"
            ) from None

    def fingerprint(self) -> str:
        return fingerprint_of(self.certificate())

    def _create(self) -> None:
        self._home.prepare()
        with tempfile.NamedTemporaryFile(dir=self._home.data_path) as file:
            file.write(_new_key())
            file.flush()
            os.fsync(file.fileno())
            with suppress(FileExistsError):  # Of two that race, both use the first key.
                os.link(file.name, self.path)
        sync(self._home.data_path)


def next_key(home: Home) -> KeyFile:
    """The key that waits until the neighbours have been told its fingerprint."""
    return KeyFile(home, "next-key.pem")


def switch_to_next_key(home: Home) -> None:
    if not (waiting := next_key(home)).path.exists():
        raise Conflict("there is no next key; make one with `ipcrt id --next`")
    waiting.certificate()  # A damaged one must not replace a good one.
    waiting.path.rename(KeyFile(home).path)
    sync(home.data_path)


def _new_key() -> bytes:
    key = ed25519.Ed25519PrivateKey.generate()
    digits = _key_fingerprint(key.public_key()).removeprefix("sha256:")
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, digits)])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=_VALID_FROM,
        not_valid_after=_VALID_UNTIL,
    ).sign(key, None)
    private = key.private_bytes(
        Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private + certificate.public_bytes(Encoding.PEM)
