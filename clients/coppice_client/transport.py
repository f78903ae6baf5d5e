"""How a connection is protected: by mutual TLS, or by never leaving the machine."""

import ipaddress
import logging
import re
import ssl
import time
from pathlib import Path
from typing import NamedTuple

_FILES = ("tls.crt", "tls.key", "ca.crt")
_RECHECK_SECONDS = 1
_log = logging.getLogger("coppice_client")


class TransportError(Exception):
    """The TLS files are unusable, or an address needs them and there are none."""


class Certificates(NamedTuple):
    chain: bytes
    key: bytes
    authorities: bytes

    def __repr__(self) -> str:
        return "Certificates(...)"


class TlsDirectory:
    """A directory with tls.crt, tls.key and ca.crt, such as a mounted Secret. They may change at any time."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path)
        self._current = self._validated(self._read())
        self._checked_at = time.monotonic()
        self._complaint = ""

    def current(self) -> Certificates:
        """The latest usable files: a rotation that is half done or broken leaves the last ones in force."""
        if time.monotonic() - self._checked_at >= _RECHECK_SECONDS:
            self._checked_at = time.monotonic()
            try:
                if (found := self._read()) != self._current:
                    self._current = self._validated(found)
                self._complaint = ""
            except TransportError as error:
                if str(error) != self._complaint:
                    _log.warning("keeping the previous certificates: %s", error)
                self._complaint = str(error)
        return self._current

    def _read(self) -> Certificates:
        try:
            return Certificates(*((self._path / name).read_bytes() for name in _FILES))
        except OSError as error:
            raise TransportError(f"{error.filename}: {error.strerror}") from error

    def _validated(self, found: Certificates) -> Certificates:
        # gRPC would take anything, and fail each handshake without saying why.
        chain, key, authorities = (self._path / name for name in _FILES)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        for path in (chain, authorities):
            try:
                context.load_verify_locations(path)
            except OSError as error:
                raise TransportError(f"{path}: not a PEM certificate") from error
        try:
            context.load_cert_chain(chain, key, password="")
        except OSError as error:
            raise TransportError(f"{key}: not the unencrypted PEM key of {chain.name}") from error
        if self._read() != found:
            raise TransportError(f"{self._path}: the files changed while they were read")
        return found


def require_loopback(target: str) -> None:
    """Raises TransportError unless every address of a gRPC target is on this machine's loopback."""
    listed = re.fullmatch(r"ipv[46]:(.*)", target)
    addresses = listed[1].split(",") if listed else [target.removeprefix("dns:///")]
    if not all(map(_is_loopback, addresses)):
        raise TransportError(f"{target} is not a loopback address, so connecting to it needs TLS")


def _is_loopback(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        return port.isdecimal() and (
            host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
        )
    except ValueError:
        return False
