"""DICOM peers' addresses, TLS contexts and socket settings."""

from __future__ import annotations

import re
import socket
import ssl
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...common.errors import InputError

if TYPE_CHECKING:
    from pynetdicom import AE, Association
    from pynetdicom.events import Event

DEFAULT_AE_TITLE = "PROSTATE_CAD"
NETWORK_TIMEOUT_SECONDS = 60
_CONNECT_TIMEOUT_SECONDS = 10
_MAX_PDU_BYTES = 1 << 20
_HOST_PATTERN = r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<host>(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?))"


@dataclass(frozen=True)
class Destination:
    """A storage SCP that results are sent to."""

    ae_title: str
    host: str
    port: int

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.ae_title}@{host}:{self.port}"


@dataclass(frozen=True)
class Caller:
    """A sender that may open associations: its calling AE title and its IP addresses."""

    ae_title: str
    addresses: frozenset[IPv4Address | IPv6Address]


@dataclass(frozen=True)
class TlsFiles:
    """PEM files for TLS 1.2 or later.

    Parameters
    ----------
    certificate, key : path, optional
        Our own certificate and its unencrypted private key. The listener requires a certificate.
    ca : path, optional
        The certificates that peers are verified against. Without it, a destination is verified
        against the system's authorities, and the listener requests no client certificate.
    """

    certificate: str | Path | None = None
    key: str | Path | None = None
    ca: str | Path | None = None

    def create_client_context(self) -> ssl.SSLContext:
        """Create a context that verifies the destination's certificate and host name."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if not self.ca:
            context.load_default_certs()
        return self._configure(context)

    def create_server_context(self) -> ssl.SSLContext:
        """Create the listener's context. Raises InputError without a certificate."""
        if not self.certificate:
            raise InputError("Receiving over TLS requires --tls-certificate.")
        context = _DeferredHandshakeContext(ssl.PROTOCOL_TLS_SERVER)
        context.verify_mode = ssl.CERT_REQUIRED if self.ca else ssl.CERT_NONE
        return self._configure(context)

    def _configure(self, context: ssl.SSLContext) -> ssl.SSLContext:
        if self.key and not self.certificate:
            raise InputError("--tls-key requires --tls-certificate.")
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            if self.ca:
                context.load_verify_locations(self.ca)
            if self.certificate:  # the empty password prevents a prompt on the terminal
                context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            paths = ", ".join(str(path) for path in (self.certificate, self.key, self.ca) if path)
            raise InputError(
                f"The TLS files cannot be loaded ({paths}): {error.strerror}. They must be PEM "
                "files, and the key unencrypted."
            ) from error
        return context


class _DeferredHandshakeContext(ssl.SSLContext):
    """Defers the handshake to the association's thread, so that it cannot block `accept`."""

    def wrap_socket(self, sock: socket.socket, *args: Any, **kwargs: Any) -> ssl.SSLSocket:
        kwargs["do_handshake_on_connect"] = False
        return super().wrap_socket(sock, *args, **kwargs)


def parse_destination(text: str) -> Destination:
    """Parse `AET@HOST:PORT`.

    Parameters
    ----------
    text : str
        An IPv6 host is written in brackets.

    Returns
    -------
    Destination

    Raises
    ------
    InputError
        If the format, the AE title or the port is invalid.

    Examples
    --------
    >>> parse_destination("PACS@[::1]:104")
    Destination(ae_title='PACS', host='::1', port=104)
    """
    match = re.fullmatch(rf"(?P<title>.+)@{_HOST_PATTERN}:(?P<port>[0-9]{{1,5}})", text.strip())
    if not match or not 0 < int(match["port"]) < 65536:
        raise InputError(f'The destination "{text}" must be AET@HOST:PORT, with port 1 to 65535.')
    host = match["ipv6"] or match["host"]
    return Destination(parse_ae_title(match["title"]), host, int(match["port"]))


def parse_caller(text: str) -> Caller:
    """Parse `AET@HOST` and resolve the host. Raises InputError if either step fails."""
    match = re.fullmatch(rf"(?P<title>.+)@{_HOST_PATTERN}", text.strip())
    if not match:
        raise InputError(f'The caller "{text}" must be AET@HOST, without a port or wildcard.')
    return Caller(parse_ae_title(match["title"]), resolve_host(match["ipv6"] or match["host"]))


def parse_ae_title(text: str) -> str:
    """Return an AE title without its padding. Raises InputError if it violates PS3.5."""
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", text.strip()):
        raise InputError(
            f'The AE title "{text}" must have 1 to 16 ASCII characters, and no backslash.'
        )
    return text.strip()


def resolve_host(host: str) -> frozenset[IPv4Address | IPv6Address]:
    """Return a host's IP addresses. Raises InputError if it has none."""
    try:
        return frozenset(parse_address(str(info[4][0])) for info in socket.getaddrinfo(host, None))
    except (OSError, UnicodeError) as error:
        raise InputError(f'The host "{host}" cannot be resolved.') from error


def parse_address(text: str) -> IPv4Address | IPv6Address:
    """Parse an IP address. An IPv4 address that is mapped into IPv6 is returned as IPv4."""
    address = ip_address(text)
    return getattr(address, "ipv4_mapped", None) or address


def create_application_entity(ae_title: str) -> AE:
    """Create a pynetdicom AE with our timeouts and PDU size."""
    from pynetdicom import AE, _config

    _config.LOG_HANDLER_LEVEL = "none"  # documented; the standard handlers log UIDs
    entity = AE(parse_ae_title(ae_title))
    entity.maximum_pdu_size = _MAX_PDU_BYTES
    entity.connection_timeout = entity.acse_timeout = _CONNECT_TIMEOUT_SECONDS
    entity.dimse_timeout = entity.network_timeout = NETWORK_TIMEOUT_SECONDS
    return entity


def configure_connection(event: Event) -> None:
    """Handle EVT_CONN_OPEN: time out on a stalled peer, and disable Nagle's algorithm."""
    if connection := get_socket(event.assoc):
        connection.settimeout(NETWORK_TIMEOUT_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def get_socket(association: Association) -> socket.socket | None:
    """Return an association's socket, or None once it is closed."""
    transport = association.dul.socket
    return transport.socket if transport else None
