"""The storage SCP and its spool, with DCMTK as the sender."""

import errno
import os
import socket
import stat
from contextlib import contextmanager

import numpy as np
import pytest
from pydicom import dcmread
from pydicom.uid import CTImageStorage, MRImageStorage
from pynetdicom import AE

from prostate_cad.common.errors import InputError
from prostate_cad.io.dicom.header import read_header
from prostate_cad.io.dicom.pixels import read_pixels
from prostate_cad.workflows.service.network import TlsFiles, parse_caller, parse_destination
from prostate_cad.workflows.service.receiver import StorageReceiver
from prostate_cad.workflows.service.screening import screen_study
from prostate_cad.workflows.service.spool import Spool
from support import dicom
from support.pacs import create_certificate, requires_peers, run_dcmtk, store_files

pytestmark = requires_peers


@pytest.fixture
def files(tmp_path):
    volume = dicom.create_noise_volume(shape=(3, 64, 64))
    return dicom.write_series(tmp_path / "source", dicom.build_slices(volume, 4, **dicom.T2))


@contextmanager
def run_receiver(directory, callers=(), max_bytes=10**9, max_instance_bytes=10**6, tls=None):
    """Yield a spool and the port of a receiver that allows four associations."""
    spool = Spool(directory, max_bytes)
    callers = [parse_caller(caller) for caller in callers]
    receiver = StorageReceiver(spool, "PROSTATE_CAD", callers, 4, max_instance_bytes)
    port = receiver.start("127.0.0.1", 0, tls and tls.create_server_context())
    try:
        yield spool, port
    finally:
        receiver.stop()


def list_stored_files(directory):
    return [path for path in (directory / ".spool").rglob("*") if path.is_file()]


def send_echo(port, *options):
    return run_dcmtk("echoscu", "-aec", "PROSTATE_CAD", *options, "127.0.0.1", port).returncode == 0


@pytest.mark.parametrize(
    ("converter", "proposal"),
    [
        (["dcmconv", "+ti"], "-xi"),
        (["dcmconv", "+tb"], "-xb"),
        (["dcmconv", "+td"], "-xd"),
        (["dcmcrle"], "-xr"),
        (["dcmcjpeg", "+e1"], "-xs"),
        (["dcmcjpls"], "-xt"),
    ],
)
def test_each_transfer_syntax_is_stored_readably(converter, proposal, files, tmp_path):
    converted = tmp_path / "converted.dcm"
    assert run_dcmtk(*converter, files[0], converted).returncode == 0
    with run_receiver(tmp_path) as (_, port):
        assert store_files(port, [converted], proposal)
    (stored,) = list_stored_files(tmp_path)
    assert (
        dcmread(stored).file_meta.TransferSyntaxUID
        == dcmread(converted).file_meta.TransferSyntaxUID
    )
    np.testing.assert_array_equal(
        read_pixels(read_header(stored))[0], dcmread(files[0]).pixel_array
    )


def test_only_listed_callers_are_accepted(files, tmp_path):
    with run_receiver(tmp_path, ["SCANNER@localhost", "OTHER@127.0.0.2"]) as (_, port):
        assert send_echo(port, "-aet", "SCANNER")
        assert not send_echo(port, "-aet", "SCANNER", "-aec", "ELSEWHERE")
        for ae_title in ("OTHER", "UNLISTED"):
            assert not store_files(port, files, "-aet", ae_title)
    with run_receiver(tmp_path, ["SCANNER@127.0.0.2"]) as (_, port):
        assert not store_files(port, files, "-aet", "SCANNER")
    assert not list_stored_files(tmp_path)


def test_non_loopback_address_requires_callers(tmp_path, monkeypatch):
    monkeypatch.setattr(AE, "start_server", lambda *_, **__: pytest.fail("It must not listen."))
    receiver = StorageReceiver(Spool(tmp_path, 1), "PROSTATE_CAD", [], 1, 1)
    for host in ("0.0.0.0", "::", ""):
        with pytest.raises(InputError):
            receiver.start(host, 0, None)


@pytest.mark.parametrize(
    "text", ["PACS", "PACS@host", "@host:104", "PACS@host:0", "P@h:65536", "A" * 17 + "@host:104"]
)
def test_invalid_destination_is_rejected(text):
    with pytest.raises(InputError):
        parse_destination(text)


def test_tls_requires_trusted_client_and_survives_silent_connection(files, tmp_path):
    server, client, untrusted = (create_certificate(tmp_path, name) for name in "abc")
    with (
        run_receiver(tmp_path, tls=TlsFiles(*server, ca=client[0])) as (_, port),
        socket.create_connection(("127.0.0.1", port)),
    ):
        assert store_files(port, files[:1], "+tls", *client[::-1], "+cf", server[0])
        assert not store_files(port, files, "+tls", *untrusted[::-1], "+cf", server[0])
        assert not store_files(port, files)
    assert len(list_stored_files(tmp_path)) == 1


@pytest.mark.filterwarnings("ignore:.*VR UI")
def test_sender_values_never_become_paths(files, tmp_path):
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "PatientID", "PatientName"):
        dicom.edit_file(files[0], **{keyword: "../../../escaped"})
    (output := tmp_path / "a/b/out").mkdir(parents=True)
    with run_receiver(output) as (_, port):
        assert store_files(port, files[:1] * 2)
    (stored,) = list_stored_files(output)
    assert not list(tmp_path.rglob("*escaped*"))
    assert dcmread(files[0]).SOPInstanceUID not in str(stored)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (stored, *stored.parents[:3])]
    assert modes == [0o600, 0o700, 0o700, 0o700]


def test_instance_is_not_acknowledged_unless_synchronised(files, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with run_receiver(tmp_path) as (_, port):
        monkeypatch.setattr(os, "fsync", raise_disk_full)
        assert not store_files(port, files)
        assert not list_stored_files(tmp_path)
        monkeypatch.undo()
        assert store_files(port, files)
    assert len(list_stored_files(tmp_path)) == len(files)


def test_disk_limit_counts_files_from_before_restart(files, tmp_path):
    max_bytes = 2.5 * files[0].stat().st_size
    with run_receiver(tmp_path, max_bytes=max_bytes) as (_, port):
        assert store_files(port, files[:2])
    (tmp_path / ".spool/interrupted.partial").touch()
    with run_receiver(tmp_path, max_bytes=max_bytes) as (spool, port):
        assert not store_files(port, files[2:])
        (study,) = spool.list_studies()
        assert "--max-disk-gb" in spool.refusal and len(study.refused_files) == 1
    assert len(list_stored_files(tmp_path)) == 2


@pytest.mark.parametrize(("side", "proposal"), [(1000, "-xe"), (1000, "-xd"), (3000, "-xe")])
def test_oversized_instance_is_refused(side, proposal, files, tmp_path):
    dicom.edit_file(files[0], Rows=side, Columns=side, PixelData=bytes(2 * side * side))
    with run_receiver(tmp_path) as (_, port):
        assert not store_files(port, files[:1], proposal)
        assert store_files(port, files[1:])
    assert len(list_stored_files(tmp_path)) == len(files) - 1


def test_association_limit_rejects_fifth_sender(tmp_path):
    entity = AE()
    entity.add_requested_context(MRImageStorage)
    with run_receiver(tmp_path) as (_, port):
        associations = [
            entity.associate("127.0.0.1", port, ae_title="PROSTATE_CAD") for _ in range(4)
        ]
        assert all(each.is_established for each in associations) and not send_echo(port)
        for association in associations:
            association.release()


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"SOPClassUID": CTImageStorage, "BodyPartExamined": "PROSTATE"}, "no MR image"),
        ({"BodyPartExamined": "KNEE"}, "knee"),
        ({"BodyPartExamined": "PELVIS", "PatientSex": "F"}, "sex is F"),
        ({"BodyPartExamined": "ABDOMEN"}, ""),
        ({"BodyPartExamined": "LSPINE", "PatientSex": "F", "ProtocolName": "MR Prostaat"}, ""),
    ],
)
def test_screening_excludes_only_on_clear_evidence(attributes, expected, files):
    for file in files:
        dicom.edit_file(file, **{"StudyDescription": "", **attributes})
    exclusion = screen_study(files[0].parent).exclusion
    assert expected in exclusion and bool(expected) == bool(exclusion)
