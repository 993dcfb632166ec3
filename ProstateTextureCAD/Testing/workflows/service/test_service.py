"""`serve` and `send` from end to end, with Orthanc and DCMTK as the scanner and the PACS."""

import errno
import shutil
import threading
import time
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread
from pydicom.uid import CTImageStorage, SecondaryCaptureImageStorage, generate_uid
from pynetdicom.dimse import DIMSEServiceProvider

from prostate_cad import cli, detect, load_study
from prostate_cad.common.errors import InputError
from prostate_cad.workflows.batch import batch
from prostate_cad.workflows.detector import Detector
from prostate_cad.workflows.service import runner
from prostate_cad.workflows.service.network import TlsFiles
from prostate_cad.workflows.service.sender import send_result
from prostate_cad.workflows.service.settings import ServiceSettings
from prostate_cad.workflows.service.spool import Spool
from prostate_cad.workflows.worklist import list_studies, open_worklist
from support import dicom
from support.cohort import read_directory_files
from support.pacs import (
    Orthanc,
    create_certificate,
    find_free_port,
    is_listening_on_loopback,
    read_instance_uids,
    requires_peers,
    run_service,
    run_storescp,
    store_files,
    wait_until,
)

pytestmark = requires_peers

OPTIONS = ("--idle-seconds", 0.5, "--jobs", 1)
READING = {"reader": "AB", "lesions": [{"pirads": 5, "zone": "PZ"}]}


@pytest.fixture(scope="module")
def series(data, tmp_path_factory):
    """The files of a real study's T2 (4), ADC (7) and high-b (8), by series number."""
    directory, files = tmp_path_factory.mktemp("study"), {4: [], 7: [], 8: []}
    for index, path in enumerate((data / "dicom/ProstateX-0000").rglob("*.dcm")):
        dataset = dcmread(path)
        if dataset.SeriesNumber in files:
            dataset.PatientName, dataset.PatientID = "Abel^Quentin", "MRN7734991"
            dataset.save_as(directory / f"{index}.dcm")
            files[dataset.SeriesNumber].append(directory / f"{index}.dcm")
    return files


@pytest.fixture(scope="module")
def files(series):
    return [file for files in series.values() for file in files]


@pytest.fixture(scope="module")
def unsigned_directory(files, tmp_path_factory):
    directory = tmp_path_factory.mktemp("unsigned")
    detect(load_study(dicom=files[0].parent), out=directory)
    return directory


def wait_for_entry(output, name, predicate=lambda _: True, **expected):
    """Wait until a study's worklist entry has the `expected` values and satisfies `predicate`."""

    def find_entry():
        entries = open_worklist(output)["studies"] if (output / "worklist.json").exists() else []
        matches = (each for each in entries if ({"case": name} | expected).items() <= each.items())
        return next(filter(predicate, matches), None)

    return wait_until(find_entry)


def get_case_name(files):
    return list_studies(files[0].parent)["studies"][0]["case"]


def sign_result(directory, inputs, data):
    lesion = data / "mri/ProstateX-0000/lesion.nii.gz"
    detect(load_study(**inputs, lesion=lesion, reading=READING), out=directory)


def test_study_goes_from_scanner_to_pacs(series, files, data, tmp_path):
    output, log_path, clinical = tmp_path / "out", tmp_path / "service.log", tmp_path / "psa.csv"
    clinical.write_text("patient_id,psa\n")
    name, pacs = get_case_name(files), Orthanc(tmp_path / "pacs")
    options = [*OPTIONS, "--destination", pacs.destination, "--clinical", clinical]
    with pacs.run(), run_service(output, log_path, *options) as (process, port):
        assert is_listening_on_loopback(port)
        with pytest.raises(InputError, match="Another batch or service"):
            batch(files[0].parent, output)

        # The T2 arrives late, and the PSA before it.
        assert store_files(port, series[7] + series[8])
        assert "T2" in wait_for_entry(output, name, status="failed")["message"]
        clinical.write_text('patient_id,psa\nMRN7734991,"7,5"')
        assert store_files(port, series[4])
        entry = wait_for_entry(output, name, lambda each: each["psa_density"], undelivered=[])
        assert entry["verdict"] == "findings" and entry["inputs"]["psa"] == 7.5
        delivered_uids = read_instance_uids(output / name)
        assert pacs.list_instance_uids() == delivered_uids
        modalities = sorted(
            each["MainDicomTags"]["Modality"] for each in pacs.list_resources("series")
        )
        assert modalities == ["DOC", "OT", "OT", "SEG", "SR"]
        overlay_path = sorted((output / name / "dicom/overlay").iterdir())[8]
        assert not any(path.stat().st_mode & 0o077 for path in (output, overlay_path))
        overlay = dcmread(overlay_path)
        (instance,) = [
            each["ID"]
            for each in pacs.list_resources("instances")
            if each["MainDicomTags"]["SOPInstanceUID"] == overlay.SOPInstanceUID
        ]
        rendered = Image.open(BytesIO(pacs.request(f"/instances/{instance}/preview")))
        np.testing.assert_array_equal(rendered, overlay.pixel_array)

        # The PACS routes our objects back, with the images in another transfer syntax.
        assert store_files(pacs.port, files, "-aec", "PACS", "-xi")
        pacs.forward_all(port)
        wait_until(lambda: log_path.read_text().count(f"{name}: done") >= 2)
        wait_for_entry(output, name, status="done", undelivered=[])
        assert len(list(output.glob(".spool/*/images/*"))) == len(files)
        assert read_instance_uids(output / name) == delivered_uids
        assert log_path.read_text().count("delivered to") == 1

        # A reading is signed, and then the PSA is corrected.
        sign_result(output / name, entry["inputs"], data)
        wait_for_entry(output, name, signed=True)
        signed_files = read_directory_files(output / name / "dicom")
        clinical.write_text("patient_id,psa\nMRN7734991,12")
        wait_for_entry(output, name, lambda each: "reanalysis/" in each["message"], status="done")
        assert read_directory_files(output / name / "dicom") == signed_files
        assert len(pacs.list_instance_uids()) == len(delivered_uids) + len(files)

        (ct_file := tmp_path / "ct.dcm").write_bytes(files[0].read_bytes())
        dicom.edit_file(ct_file, SOPClassUID=CTImageStorage, StudyInstanceUID=generate_uid())
        assert store_files(port, [ct_file])
        wait_until(lambda: "Not a prostate MRI" in (output / "index.html").read_text("utf-8"))
    assert process.returncode == 0
    public_text = "".join(path.read_text("utf-8") for path in (log_path, *output.glob("[!.]*.*")))
    identifiers = ["Abel", "MRN7734991", overlay.StudyInstanceUID, overlay.StudyDate]
    assert [each for each in identifiers if each in public_text] == []


def test_killed_service_delivers_same_objects_once_pacs_is_up(files, tmp_path):
    output, log_path = tmp_path / "out", tmp_path / "service.log"
    name, pacs = get_case_name(files), Orthanc(tmp_path / "pacs")
    options = [*OPTIONS, "--destination", pacs.destination]
    with run_service(output, log_path, *options, "--idle-seconds", 600) as (process, port):
        assert store_files(port, files)
        process.kill()
    with run_service(output, log_path, *options, "--retention-days", 0) as (process, _):
        wait_for_entry(output, name, lambda each: "cannot be reached" in str(each["undelivered"]))
        assert "cannot be reached" in (output / "index.html").read_text("utf-8")
        process.kill()
    expected_uids = read_instance_uids(output / name)
    assert len(list(output.glob(".spool/*/images/*"))) == len(files)
    with pacs.run(), run_service(output, log_path, *options, "--retention-days", 0):
        wait_for_entry(output, name, status="done", undelivered=[], inputs=None)
        assert pacs.list_instance_uids() == expected_uids
    assert not list(output.glob(".spool/*"))


def test_analysis_is_retried_after_full_disk(files, tmp_path, monkeypatch):
    output, name, port = tmp_path / "out", get_case_name(files), find_free_port()
    stop_event, detector = threading.Event(), Detector.from_options(None, None, "balanced")

    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Spool, "write_outbox", raise_disk_full)
    with run_storescp(tmp_path / "pacs") as destination:
        settings = ServiceSettings(
            output, port=port, destinations=[destination], idle_seconds=0.5, jobs=1
        )
        thread = threading.Thread(target=runner.serve, args=(settings, detector, stop_event))
        thread.start()
        try:
            wait_until(lambda: is_listening_on_loopback(port))
            assert store_files(port, files)
            assert "No space" in wait_for_entry(output, name, status="failed")["message"]
            monkeypatch.undo()
            wait_for_entry(output, name, status="done", undelivered=[])
        finally:
            stop_event.set()
            thread.join()
    assert read_received_uids(tmp_path / "pacs") == read_instance_uids(output / name)


def read_received_uids(directory):
    return {dcmread(path).SOPInstanceUID for path in (directory / "received").iterdir()}


def test_send_includes_targets_only_with_signed_reading(unsigned_directory, files, data, tmp_path):
    directory = shutil.copytree(unsigned_directory, tmp_path / "result")
    assert (directory / "dicom/rtstruct.dcm").exists()
    with run_storescp(tmp_path / "implicit", "+xi") as destination:
        send_result(directory, destination)
    assert read_received_uids(tmp_path / "implicit") == read_instance_uids(directory)

    sign_result(directory, {"dicom": files[0].parent}, data)
    with run_storescp(tmp_path / "pacs") as destination, pytest.raises(SystemExit) as exit_info:
        cli.main(["send", str(directory), "--destination", destination])
    assert exit_info.value.code == 0
    assert read_received_uids(tmp_path / "pacs") == read_instance_uids(directory, True)
    with pytest.raises(InputError, match="no complete result"):
        send_result(tmp_path, destination)


def test_send_over_tls_verifies_both_peers(unsigned_directory, tmp_path):
    server, client = (create_certificate(tmp_path, name) for name in "ab")
    with run_storescp(tmp_path / "pacs", "+tls", *server[::-1], "+cf", client[0]) as destination:
        for tls in (None, TlsFiles(*client), TlsFiles(ca=server[0])):
            with pytest.raises(OSError, match="cannot be reached"):
                send_result(unsigned_directory, destination, tls)
        assert not read_received_uids(tmp_path / "pacs")
        send_result(unsigned_directory, destination, TlsFiles(*client, ca=server[0]))
    assert read_received_uids(tmp_path / "pacs") == read_instance_uids(unsigned_directory)


def test_unsupported_object_is_reported_and_others_are_sent(unsigned_directory, tmp_path):
    (profile := tmp_path / "storescp.cfg").write_text(
        "[[TransferSyntaxes]]\n[Plain]\nTransferSyntax1 = LittleEndianExplicit\n"
        f"[[PresentationContexts]]\n[Images]\nPresentationContext1 = {SecondaryCaptureImageStorage}"
        "\\Plain\n[[Profiles]]\n[Old]\nPresentationContexts = Images\n"
    )
    with (
        run_storescp(tmp_path / "pacs", "--config-file", profile, "Old") as destination,
        pytest.raises(OSError, match="Parametric Map Storage: SOP class not supported"),
    ):
        send_result(unsigned_directory, destination)
    overlay_count = len(list(unsigned_directory.glob("dicom/overlay/*")))
    assert len(read_received_uids(tmp_path / "pacs")) == overlay_count


def test_send_survives_delayed_threads(unsigned_directory, tmp_path, monkeypatch):
    """Imitate CPU load, under which pynetdicom's reactor thread consumed C-STORE responses."""
    wait, get_message = threading.Event.wait, DIMSEServiceProvider.get_msg

    def wait_and_resume_late(event, timeout=None):
        is_set = wait(event, timeout)
        time.sleep(0.01)
        return is_set

    def get_message_late(provider, block=False):
        time.sleep(0.03 * block)
        return get_message(provider, block)

    monkeypatch.setattr(threading.Event, "wait", wait_and_resume_late)
    monkeypatch.setattr(DIMSEServiceProvider, "get_msg", get_message_late)
    with run_storescp(tmp_path) as destination:
        send_result(unsigned_directory, destination)
    assert read_received_uids(tmp_path) == read_instance_uids(unsigned_directory)
