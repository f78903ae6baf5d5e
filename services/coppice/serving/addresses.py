"""Addresses to listen on."""

import ipaddress
import re
from typing import Self

_HOST_AND_PORT = re.compile(r"(?:\[([0-9a-fA-F.]*:[0-9a-fA-F:.]*)\]|([^:\[\]]*)):([0-9]{1,5})")


class ListenError(Exception):
    """An address cannot be served."""


class Address:
    """`host` is an IP address, or empty for all of the machine's."""

    def __init__(self, host: str, port: int) -> None:
        self.host = host
        self.port = port

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError. Names are refused: what they resolve to decides who can connect."""
        parts = _HOST_AND_PORT.fullmatch(text)
        if not parts or int(parts[3]) > 65535:
            raise ValueError(f'{text[:80]!r} is not a HOST:PORT such as "127.0.0.1:9090" or ":9090"')
        host = "127.0.0.1" if parts[2] == "localhost" else parts[1] or parts[2]
        try:
            return cls(host and str(ipaddress.ip_address(host)), int(parts[3]))
        except ValueError:
            raise ValueError(f"the host {host[:80]!r} is not an IP address, localhost or empty") from None

    @property
    def is_loopback(self) -> bool:
        return bool(self.host) and ipaddress.ip_address(self.host).is_loopback

    def __str__(self) -> str:
        host = self.host or "::"
        return f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
