"""Loading single series into a case: corrected inputs, the other T2 planes and DCE.

A series is referred to by a source, `{"series_uid": UID}` within the case's DICOM study or
`{"path": PATH}`. `{"default": ROLE}` is an image that was loaded with the study, and
`{"name": NAME}` a node that has no file.
"""

from __future__ import annotations

import json

from ..client.tasks import Job, Steps
from ..errors import InputError
from ..messages import Json, LoadedImage
from ..scene import dicom_database, views
from ..scene.additional_images import store_additional_series
from ..scene.case import SceneCase, get_high_b_value, set_high_b_value
from ..scene.files import get_source, list_node_files, set_source
from ..scene.identity import get_study_uid, set_identity
from ..scene.images import Node, add_image, read_image, set_b_values
from ..scene.outlines import Outlines
from ..scene.review import ReviewItem
from .session import Session


def get_inputs(case: SceneCase) -> Json:
    """Return the keywords of `load_study` that name the case's DICOM study; {} if it has none."""
    if inputs := (case["origin"] or {}).get("inputs"):
        return inputs
    files = dicom_database.find_study_files(get_study_uid(case.image))
    return {"dicom": files} if files else {}


def read_source(role: str, source: Json, case: SceneCase | None = None) -> Steps:
    """Read the image of `source` for the input `role`, and return its `LoadedImage`."""
    dicom = get_inputs(case).get("dicom") if case and "series_uid" in source else None
    if not (dicom or "path" in source):
        raise InputError(f"{source.get('name', 'The series')} has no file to read.")
    return (yield Job("read_image", {"role": role, "source": source, "dicom_study": dicom}))


def add_loaded_image(loaded: LoadedImage, case: SceneCase | None) -> Node:
    """Add the node of an image that `read_source` returned. It is removed with `case`."""
    node = add_image(loaded.image, loaded.name)
    set_identity(node, loaded.identity)
    if case:
        case.adopt_node(node)
    set_source(node, loaded.source, loaded.dicom_files)
    if loaded.high_b_value:
        set_high_b_value(node, loaded.high_b_value)
    return node


def record_source(case: SceneCase, role: str, **settings: object) -> None:
    """Record the reader's choice for `role` in the review, with any `b_value` or `b_values`."""
    node, sources = case.get_reference(role), case["sources"] or {}
    if node:  # a scene bundle would change the path that its source is derived from
        set_source(node, get_source(node), list_node_files(node))
    case["sources"] = sources | {role: get_source(node) | settings if node else None}


def restore_sources(session: Session, case: SceneCase) -> Steps:
    """Load the inputs that the review records. Return False, with a warning, if one is missing."""
    is_complete = True
    loaded_nodes = {json.dumps(get_source(node)): node for node in case.images.values()}
    for role, recorded in (case["sources"] or {}).items():
        if role == "t2":
            continue
        source = dict(recorded or {})
        b_value, b_values = source.pop("b_value", None), source.pop("b_values", None)
        node = loaded_nodes.get(json.dumps(source))
        case.set_input(role, node)  # the default series must not stand in for a missing one
        if source and node is None:
            try:
                node = add_loaded_image((yield from read_source(role, source, case)), case)
                case.set_input(role, node)
            except InputError as error:
                title, is_complete = session.get_input_title(role), False
                session.runner.warn(f"Choose the {title} again under Inputs. {error}")
        if node and "b_value" in (recorded or {}) and b_value != get_high_b_value(node):
            set_high_b_value(node, b_value)
        if node and b_values is not None:
            set_b_values(node, b_values)
    return is_complete


def load_additional_series(session: Session, case: SceneCase) -> Steps:
    """List the series of the case's DICOM study, and load its other T2 planes and its DCE."""
    case["series"] = []  # a failure is not retried
    if request := _build_request(case):
        additional = yield Job(
            "read_additional_series", request | {"gland": Outlines(case).get_union("gland")}
        )
        session.runner.warn(" ".join(additional.warnings))
        if case.image:
            store_additional_series(case, additional)
            if case == SceneCase.get_current():
                views.update_layers(case)


def compute_enhancement_curves(case: SceneCase, item: ReviewItem) -> Steps:
    """Return `times_s`, and the enhancement in % of `item` and of the rest of the PZ."""
    pz = Outlines(case).get_union("pz")
    if not (request := _build_request(case)):
        raise InputError("The study's DICOM files are no longer available.")
    return (yield Job("compute_enhancement_curves", request | {"lesion": item.mask, "pz": pz}))


def _build_request(case: SceneCase) -> Json:
    dicom, t2_files = get_inputs(case).get("dicom"), case.list_t2_files()
    if not (dicom and t2_files):
        return {}
    image = read_image(case.image, case.image.GetParentTransformNode())
    grid = {"shape": image.array.shape, "affine": image.affine}
    return {"dicom_study": dicom, "t2_file": t2_files[0], **grid}
