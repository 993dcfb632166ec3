"""The steps that analyse a case and keep its measurements current. Each is part of a task."""

from __future__ import annotations

from prostate_cad.common.reading import parse_reading

from ..client.tasks import Job, Steps
from ..errors import InputError
from ..messages import AnalysedStudy, DetectionMessage, Json, LoadedStudy
from ..scene import views
from ..scene.additional_images import store_registered_images
from ..scene.case import SceneCase, get_settings
from ..scene.guard import get_guard
from ..scene.outlines import Outlines
from ..scene.reading import SceneReading
from ..scene.results import Results
from ..scene.review import Review
from ..scene.snapshot import Signature, Snapshot, add_study, find_differences
from .session import Session

_OTHER_TITLES = {"choice": "Method", "images": "Images"}


def add_case(study: LoadedStudy) -> SceneCase:
    """Create a case from a study that the worker has read, with any reading that came with it."""
    case = add_study(study)
    if study.reading:
        Review(case).import_reading(parse_reading(study.reading))
    return case


def open_case(case: SceneCase) -> None:
    """Make `case` the current case, and show it in the views."""
    get_settings().set_reference("case", case.node)
    views.show_case(case)
    get_guard().synchronize()


def clear_current_case() -> None:
    """Leave no case current until the user selects one."""
    get_settings().set_reference("case", None)
    get_settings()["chose none"] = True


def show_if_current(case: SceneCase) -> None:
    """Update the views if `case` is the current case."""
    if case == SceneCase.get_current():
        open_case(case)


def get_input_names(session: Session, case: SceneCase) -> set[str]:
    """Return the names of the images, numbers and manual masks of `case`."""
    mask_roles = (role for role in ("lesion", "reference") if Outlines(case).get_union(role))
    return {*case.images, *case.get_numbers(session.number_inputs), *mask_roles}


def create_snapshot(session: Session, case: SceneCase) -> Snapshot:
    """Capture the inputs of the chosen method. The catalog must have been read."""
    selection = session.select_model_for(get_input_names(session, case))
    with_lesions = bool(selection and "lesion" in selection.needs)
    return Snapshot.capture(case, session.number_inputs, with_lesions)


def find_changed_inputs(session: Session, case: SceneCase) -> set[str]:
    """Return the names of the inputs that changed after the result was computed.

    "choice" stands for the method, model and operating point, and "images" for an unreadable node.
    """
    if Results(case).findings is None:
        return set()
    previous: Signature = case["signature"]
    stored_numbers = [name for name, value in previous.items() if isinstance(value, int | float)]
    try:
        snapshot = Snapshot.capture(
            case, session.number_inputs or stored_numbers, with_lesions="lesion" in previous
        )
    except InputError:
        return {"images"}
    return find_differences(previous, snapshot.signature | {"choice": session.choice})


def list_changed_inputs(session: Session, case: SceneCase) -> list[str]:
    """Return the titles of `find_changed_inputs`, sorted."""
    names = find_changed_inputs(session, case)
    return sorted(_OTHER_TITLES.get(name) or session.get_input_title(name) for name in names)


def run_detection(session: Session, case: SceneCase) -> Steps:
    """Run the chosen method on `case`, store the result and return its findings."""
    choice = get_settings()["choice"] = session.choice
    yield from session.read_catalog_steps()
    snapshot = create_snapshot(session, case)
    detection = yield Job("detect", {"study": snapshot.to_message(), **choice})
    snapshot.check_same_image()
    _store_detection(snapshot, detection, choice)
    return detection.findings


def analyse_files(session: Session, inputs: Json) -> Steps:
    """Read and analyse a study without changing the scene. Return it, and the choice used."""
    choice = session.choice
    yield from session.read_catalog_steps()
    return (yield Job("analyse_files", {"inputs": inputs, **choice})), choice


def add_analysed_case(session: Session, analysed: AnalysedStudy, choice: Json) -> SceneCase:
    """Add what `analyse_files` returned as the current case, even if it has no result."""
    case = add_case(analysed.study)
    get_settings()["choice"] = session.choice
    get_settings().set_reference("case", case.node)
    if analysed.detection:
        _store_detection(create_snapshot(session, case), analysed.detection, choice)
    else:
        open_case(case)
    return case


def _store_detection(snapshot: Snapshot, detection: DetectionMessage, choice: Json) -> None:
    case, results = snapshot.case, Results(snapshot.case)
    is_first = not results.has_maps
    signature = snapshot.store_automatic_masks(detection.automatic_masks)
    results.store_detection(detection, signature | {"choice": choice})
    store_registered_images(case, detection.diffusion_to_t2)
    case["token"], case["score meaning"] = detection.token, detection.score_meaning
    case["risk"] = detection.risk
    if is_first:
        case["placed"] = None  # centre the views on the gland, which is now known
    show_if_current(case)
    if is_first and detection.finding_masks and case == SceneCase.get_current():
        views.jump_to(case, views.find_central_voxel(detection.finding_masks[0]))


def ensure_result_cached(session: Session, case: SceneCase) -> Steps:
    """Return the token of the case's result in the worker, detecting again if it was evicted."""
    if Results(case).findings is None or find_changed_inputs(session, case):
        raise InputError("Press Apply first: there is no up-to-date result.")
    if not (yield Job("is_result_cached", {"token": case["token"]})):
        yield from run_detection(session, case)
    return case["token"]


def measure_reading(session: Session, case: SceneCase) -> Steps:
    """Have the engine assess the draft reading, until the stored assessment is current."""
    while (reading := SceneReading(case)).is_started and not reading.is_measured:
        token = yield from ensure_result_cached(session, case)
        reading = SceneReading(case)
        key, message = reading.compute_assessment_key(), reading.to_message(reading.draft)
        assessment = yield Job("assess_reading", {"token": token, "reading": message})
        reading.store_assessment(assessment, token, key)
