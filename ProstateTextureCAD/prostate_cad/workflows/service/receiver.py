"""The storage SCP: checks callers, and acknowledges an instance once the spool has stored it."""

from __future__ import annotations

import logging
import socket
import ssl
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from pydicom.uid import UID, AllTransferSyntaxes
from pynetdicom import AllStoragePresentationContexts, build_context, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import AssociationServer

from ...common.errors import InputError
from ...io.dicom.pixels import list_readable_transfer_syntaxes
from ...io.dicom.scanning import MR_SOP_CLASSES
from .network import (
    Caller,
    configure_connection,
    create_application_entity,
    get_socket,
    parse_address,
    resolve_host,
)
from .spool import Spool

_LOGGER = logging.getLogger(__name__)
_SUCCESS, _OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000  # PS3.4, table B.2-1
_CALLING_AE_NOT_RECOGNISED = (1, 1, 3)  # result, source and reason: PS3.8, table 9-21
_ABORT_MARGIN_BYTES = 8 << 20  # up to this excess, an oversized instance gets a status
_SOP_CLASSES = {Verification, *(each.abstract_syntax for each in AllStoragePresentationContexts)}


class StorageReceiver:
    """Listens for C-ECHO and C-STORE, with a thread for each association.

    Parameters
    ----------
    spool : Spool
    ae_title : str
        The called AE title that associations must name.
    callers : list of Caller
        If empty, every local process may call, and the host must be a loopback address.
    max_associations, max_instance_bytes : int
    """

    def __init__(
        self,
        spool: Spool,
        ae_title: str,
        callers: Sequence[Caller],
        max_associations: int,
        max_instance_bytes: int,
    ) -> None:
        self._spool, self._callers = spool, callers
        self._max_instance_bytes = max_instance_bytes
        self._buffered_bytes: WeakKeyDictionary[Association, int] = WeakKeyDictionary()
        self._readable_syntaxes = list_readable_transfer_syntaxes()
        self._server: AssociationServer | None = None
        self._entity = create_application_entity(ae_title)
        self._entity.maximum_associations = max_associations
        self._entity.require_called_aet = True
        self._entity.add_supported_context(Verification)

    def start(self, host: str, port: int, context: ssl.SSLContext | None) -> int:
        """Start listening and return the bound port. Raises InputError for an unusable address."""
        if not self._callers and not all(address.is_loopback for address in resolve_host(host)):
            raise InputError(
                f'"{host}" is not a loopback address: list every caller with --allow AET@HOST.'
            )
        handlers: list[evt.EventHandlerType] = [
            (evt.EVT_CONN_OPEN, configure_connection),
            (evt.EVT_REQUESTED, self._handle_association_request),
            (evt.EVT_REJECTED, _log_rejection),
            (evt.EVT_DATA_RECV, self._handle_pdu),
            (evt.EVT_C_STORE, self._handle_store),
        ]
        try:
            server = self._entity.start_server(
                (host, port), block=False, ssl_context=context, evt_handlers=handlers
            )
        except OSError as error:
            raise InputError(f"Cannot listen on {host}:{port} ({error.strerror}).") from error
        assert server
        server.verify_request = self._verify_host  # type: ignore[method-assign]
        self._server = server
        return int(server.server_address[1])

    def stop(self) -> None:
        """Stop listening, and close the open connections."""
        if self._server:
            self._server.shutdown()
        for association in self._entity.active_associations:
            _close_connection(association)

    def _list_allowed_titles(self, host: str) -> list[str]:
        address = parse_address(host)
        return [caller.ae_title for caller in self._callers if address in caller.addresses]

    def _verify_host(self, request: object, client_address: Any) -> bool:
        """Close an unlisted host's connection before it is read or counts as an association."""
        if self._callers and not self._list_allowed_titles(client_address[0]):
            _LOGGER.warning("Closed a connection from %s: not in --allow.", client_address[0])
            return False
        return True

    def _handle_association_request(self, event: Event) -> None:
        request = event.assoc.requestor.primitive
        assert request
        allowed_titles = self._list_allowed_titles(event.assoc.requestor.address)
        if self._callers and request.calling_ae_title not in allowed_titles:
            _log_rejection(event)
            event.assoc.acse.send_reject(*_CALLING_AE_NOT_RECOGNISED)
            event.assoc.kill()
            return
        # pynetdicom continues after an exception in this handler. Storage is enabled only here,
        # after the caller has been checked, so such an exception cannot admit an unlisted caller.
        requested = {each.abstract_syntax for each in request.presentation_context_definition_list}
        event.assoc.acceptor.supported_contexts = [
            build_context(sop_class, self._list_transfer_syntaxes(sop_class))
            for sop_class in requested & _SOP_CLASSES
            if sop_class
        ]

    def _list_transfer_syntaxes(self, sop_class: str) -> list[str | UID]:
        """List syntaxes by preference. Only MR pixels are decoded, so other classes take any."""
        others = [] if sop_class in MR_SOP_CLASSES else AllTransferSyntaxes
        return list(dict.fromkeys([*self._readable_syntaxes, *others]))

    def _handle_pdu(self, event: Event) -> None:
        """Bound the memory of an instance, which pynetdicom buffers until it is complete."""
        byte_count = self._buffered_bytes.get(event.assoc, 0) + len(event.data)
        self._buffered_bytes[event.assoc] = byte_count
        if byte_count > self._max_instance_bytes + _ABORT_MARGIN_BYTES:
            _LOGGER.warning("Closed a connection: an instance exceeds --max-instance-mb.")
            _close_connection(event.assoc)

    def _handle_store(self, event: Event) -> int:
        self._buffered_bytes[event.assoc] = 0
        try:
            if self._measure_instance(event) > self._max_instance_bytes:
                _LOGGER.warning("Refused an instance: it exceeds --max-instance-mb.")
                return _OUT_OF_RESOURCES
            self._spool.store_instance(event.encoded_dataset())
        except OSError as error:
            _LOGGER.warning("Refused an instance: %s.", error.strerror)
            return _OUT_OF_RESOURCES
        except Exception as error:  # a header can fail in any way, and the text may quote it
            _LOGGER.warning("Refused a damaged or incomplete instance (%s).", type(error).__name__)
            return _CANNOT_UNDERSTAND
        return _SUCCESS

    def _measure_instance(self, event: Event) -> int:
        """Return the dataset's size in bytes, inflated if it is deflated, up to the limit + 1."""
        content = event.encoded_dataset(include_meta=False)
        if UID(event.context.transfer_syntax).is_deflated:
            inflater = zlib.decompressobj(-zlib.MAX_WBITS)
            content = inflater.decompress(content, self._max_instance_bytes + 1)
        return len(content)


def _log_rejection(event: Event) -> None:
    requestor = event.assoc.requestor
    assert requestor.primitive
    _LOGGER.warning(
        "Rejected an association from %r at %s to %r: check --allow, --ae-title and "
        "--max-associations.",
        *(requestor.primitive.calling_ae_title, requestor.address),
        requestor.primitive.called_ae_title,
    )


def _close_connection(association: Association) -> None:
    """Close the socket. An A-ABORT would wait for a peer that is still sending."""
    if connection := get_socket(association):
        with suppress(OSError), connection:
            connection.shutdown(socket.SHUT_RDWR)
