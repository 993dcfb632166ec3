"""The module without its panel: the scripting interface that docs/scripting.md describes."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from .client.catalog import ModelSelection
from .client.tasks import Job, Steps, Task
from .errors import InputError, UnknownSourceError
from .messages import Json, LoadedImage, StudyOrigin
from .preferences import get_preference, set_preference
from .scene import dicom_database, preselection
from .scene.case import STUDY_ATTRIBUTE, SceneCase, get_settings, is_image
from .scene.identity import SceneIdentity, check_same_study, get_identity
from .scene.images import Node, get_shape, read_image
from .scene.outlines import add_segmentation
from .scene.reading import SceneReading
from .scene.results import Results
from .scene.review import Review
from .scene.snapshot import Snapshot, convert_points_to_lps
from .workflows import analysis, restoration, series, signing
from .workflows.analysis import open_case, show_if_current
from .workflows.follow_up import SceneFollowUp, list_visits
from .workflows.session import Session
from .workflows.worklist import SceneWorklist

_PRIMARY_IMAGE_ROLES = ("t2", "ultrasound")  # the inputs that the others belong to


class Logic(Session):
    """Operates on the current case: see `case`, `select` and `load`."""

    worklist: SceneWorklist | None = None
    follow_up: SceneFollowUp | None = None

    def close(self) -> None:
        """Save the open reviews, stop the worker and delete the temporary reports."""
        try:
            self.close_worklist()
        finally:
            super().close()

    def save_reviews_and_progress(self) -> None:
        """Write every changed review, and the worklist's progress."""
        if self.worklist:
            self.worklist.save()
        else:
            self.save_reviews()

    def _on_scene_closing(self, *_: Any) -> None:
        super()._on_scene_closing()
        self.follow_up = None
        self.save_reviews_and_progress()

    def select_model(self) -> ModelSelection | None:
        """Return the model that Apply would run, or None until the catalog is read."""
        return self.select_model_for(analysis.get_input_names(self, self.case) if self.case else ())

    # Inputs

    @property
    def case(self) -> SceneCase | None:
        """The current case."""
        return SceneCase.get_current()

    def require_case(self) -> SceneCase:
        """Return the current case. Raises `InputError` if there is none."""
        if (case := self.case) is None:
            raise InputError("Choose a T2 image first, or open a DICOM folder.")
        return case

    def select(self, role: str, node: Node) -> None:
        """Use a node of the scene as an input.

        Parameters
        ----------
        role : str
            The engine's name of the input. Another "t2" or "ultrasound" is another case.
        node : vtkMRMLNode or None

        Raises
        ------
        InputError
            If `node` is not an image, or is known to be of another patient or study.
        """
        if node is not None and not is_image(node):
            raise InputError(f"{node.GetName()} is not an image that can be analysed.")
        if role not in _PRIMARY_IMAGE_ROLES:
            case = self.require_case()
            if node is not None:
                check_same_study(get_identity(case.image), get_identity(node), node.GetName())
            case.set_input(role, node)
            series.record_source(case, role)
        elif node is None:
            analysis.clear_current_case()
            return
        elif node.GetImageData() is None:
            raise InputError(f"{node.GetName()} holds no image.")
        else:
            case = SceneCase.get_or_create(node, role)
            preselection.preselect_inputs(case)
        open_case(case)

    def preselect(self) -> None:
        """Select the only T2 if there is no case yet, and the unambiguous inputs of the case."""
        if case := self.case:
            previous_images = case.images
            preselection.preselect_inputs(case)
            if case.images != previous_images:
                open_case(case)
        elif not get_settings()["chose none"] and (t2 := preselection.find_unique_t2()):
            self.select("t2", t2)

    def load(self, **inputs: Any) -> Task:
        """Read a study from the keywords of `prostate_cad.load_study`. The result is its case."""
        job = Job("load_study", {"inputs": inputs})
        return self.start_task("Reading the study", self._load_case(job))

    def load_phantom(self) -> Task:
        """Add the synthetic example. The result is its case."""
        return self.start_task("Making the synthetic example", self._load_case(Job("load_phantom")))

    def _load_case(self, job: Job) -> Steps:
        case = analysis.add_case((yield job))
        open_case(case)
        return case

    def load_image(self, role: str, path: str | Path) -> Task:
        """Read a file, or the DICOM series that it is part of, as `role`. The result is a node."""
        steps = self._load_input(role, {"path": str(Path(path).absolute())})
        return self.start_task("Reading the image", steps)

    def select_series(self, role: str, series_uid: str) -> Task:
        """Use another series of the current DICOM study as `role`. The result is its node."""
        steps = self._load_input(role, {"series_uid": series_uid})
        return self.start_task("Reading the series", steps)

    def _load_input(self, role: str, source: Json) -> Steps:
        is_primary = role in _PRIMARY_IMAGE_ROLES
        case = self.case if is_primary and "path" in source else self.require_case()
        loaded: LoadedImage = yield from series.read_source(role, source, case)
        identity = SceneIdentity(**loaded.identity)
        if case and case == self.case and role == "t2" and series.get_inputs(case):
            if identity.study_uid and identity.study_uid == get_identity(case.image).study_uid:
                return (yield from self._change_t2(case, loaded.source)).image
        elif case and not is_primary:
            if case != self.case:
                raise InputError("Another study was opened while the image was being read.")
            check_same_study(get_identity(case.image), identity, "That series")
        self.select(role, node := series.add_loaded_image(loaded, None if is_primary else case))
        return node

    def _change_t2(self, case: SceneCase, source: Json) -> Steps:
        worklist = self.worklist if self.worklist and self.worklist.case == case else None
        location = worklist.location if worklist else restoration.ReviewLocation()
        try:
            return (yield from restoration.change_t2(self, case, source, location))
        finally:
            if worklist and case.image is None:
                worklist.case = self.case

    def load_outlines(self, path: str | Path) -> Task:
        """Read a segmentation or label map. The result is a node for `Outlines.import_from`."""

        def run_steps() -> Steps:
            case = self.require_case()
            image = case.image
            grid = {
                "shape": get_shape(image),
                "affine": read_image(image, image.GetParentTransformNode()).affine,
                "t2_files": case.list_t2_files(),
            }
            name, masks = yield Job("read_segmentation", {"path": path, **grid})
            return add_segmentation(name, masks, image)

        return self.start_task("Reading the segmentation", run_steps())

    def propose_outlines(self, points_ras: Any = None) -> Task:
        """Segment the gland and PZ unless drawn, or the gland from its six extreme points."""

        def run_steps() -> Steps:
            snapshot = yield from self._create_snapshot()
            study, points = snapshot.to_message(), None
            masks = {role: m for role, m in study.masks.items() if role not in study.automatic}
            if points_ras is not None:
                masks.pop("gland", None)
                points = convert_points_to_lps(snapshot.case.image, points_ras)
            elif "pz" in masks:
                raise InputError("The zone is drawn already: clear it to have it segmented again.")
            elif "gland" in study.automatic:  # it may have come from six points
                masks["gland"] = study.masks["gland"]
            automatic = {role: basis for role, basis in study.automatic.items() if role in masks}
            study = replace(
                study, masks=masks, origin=StudyOrigin(), automatic=automatic, points_lps_mm=points
            )
            snapshot.store_automatic_masks((yield Job("segment_anatomy", {"study": study})))
            show_if_current(snapshot.case)

        return self.start_task("Segmenting the prostate", run_steps())

    def _create_snapshot(self) -> Steps:
        case = self.require_case()
        yield from self.read_catalog_steps()
        return Snapshot.capture(case, self.number_inputs)

    # Results

    def apply(self) -> Task:
        """Run the chosen method on the current case. The result is findings.json as a dict."""

        def run_steps() -> Steps:
            return (yield from analysis.run_detection(self, self.require_case()))

        return self.start_task("Analysing", run_steps())

    def analyse_dicom(self, folder: str | Path | list[str]) -> Task:
        """Read a study's DICOM directory, or a list of its files, as a new case, and `apply`."""

        def run_steps() -> Steps:
            analysed, choice = yield from analysis.analyse_files(self, {"dicom": folder})
            analysis.add_analysed_case(self, analysed, choice)
            if analysed.error_message:
                raise InputError(analysed.error_message)
            return analysed.detection.findings

        return self.start_task("Reading the DICOM study", run_steps())

    def analyse_from_database(self, study_uid: str) -> Task:
        """Run `analyse_dicom` on a study in Slicer's DICOM database."""
        return self.analyse_dicom(dicom_database.list_study_files(study_uid))

    def changes(self) -> list[str]:
        """Return the titles of the inputs that changed after the current result was computed."""
        return analysis.list_changed_inputs(self, self.case) if self.case else []

    def show_feature(self, feature_set: str, name: str | None = None) -> Task:
        """Show a feature's map, by default the set's first. The result lists the set's features."""

        def run_steps() -> Steps:
            snapshot = yield from self._create_snapshot()
            request = {"study": snapshot.to_message(), "feature_set": feature_set, "name": name}
            feature, case = (yield Job("compute_feature_map", request)), snapshot.case
            snapshot.check_same_image()
            Results(case).store_feature(feature.name, feature.values, feature.display_range)
            case["feature"] = {"set": feature_set, "name": feature.name, "names": feature.names}
            show_if_current(case)
            return feature.names

        return self.start_task("Computing the features", run_steps())

    # The reading

    def resume_review(self, is_new: bool = False) -> Task:
        """Restore the current case's saved review, and track its changes for `save_reviews`.

        The panel does this for every case. `is_new` is that of `restoration.resume_review`.
        """
        steps = restoration.resume_review(
            self, self.require_case(), restoration.ReviewLocation(), is_new
        )
        return self.start_task("Restoring the reading", steps, is_background=not is_new)

    def segment_lesion(self, point_ras: Any) -> Task:
        """Add a lesion, segmented from one point in it. The result is its segment's ID."""
        case = self.require_case()

        def run_steps() -> Steps:
            token = yield from analysis.ensure_result_cached(self, case)
            (seed,) = convert_points_to_lps(case.image, [point_ras])
            mask = yield Job("segment_lesion", {"token": token, "seed_lps_mm": seed})
            if case.image is None:
                raise InputError("The image was removed from the scene.")
            return Review(case).add_lesion(mask)

        return self.start_task("Segmenting the lesion", run_steps())

    def measure(self, is_background: bool = False) -> Task:
        """Measure the reader's lesions. The result is `reading` of findings.json, once scored."""
        case = self.require_case()

        def run_steps() -> Steps:
            yield from analysis.measure_reading(self, case)
            return SceneReading(case).summary

        return self.start_task(
            "Measuring", run_steps(), uses_scene=False, is_background=is_background
        )

    def write_report(self, identify: bool = False) -> Task:
        """Write report.html, which lasts until `close()`. The result is its path."""

        def run_steps(path: Path) -> Steps:
            return (yield from signing.write_report(self, self.require_case(), path, identify))

        path = self.create_temporary_directory() / "report.html"
        return self.start_task("Writing the report", run_steps(path))

    def export(self, folder: str | Path, identify: bool = False) -> Task:
        """Write the files of `prostate-cad detect`. This does not sign the reading.

        Parameters
        ----------
        folder : str or Path
            It must not hold another study's result, nor a signed reading unless this one is signed.
        identify : bool
            Print the patient's identity in report.pdf and report.html.

        Returns
        -------
        Task
            Its result is the directory.
        """

        def run_steps(path: Path) -> Steps:
            return (yield from signing.export_result(self, self.require_case(), path, identify))

        return self.start_task("Writing the report", run_steps(Path(folder)))

    def export_study(self, parent_directory: str | Path, identify: bool = False) -> Task:
        """Run `export` into the study's own directory in `parent_directory`."""

        def run_steps() -> Steps:
            case = self.require_case()
            directory = yield from signing.get_study_directory(self, case, Path(parent_directory))
            return (yield from signing.export_result(self, case, directory, identify))

        return self.start_task("Writing the report", run_steps())

    @property
    def results_directory(self) -> Path:
        """The directory in which each study signed outside a batch gets its own."""
        return Path(get_preference("results_directory") or self.installation.directory / "results")

    def sign(self, output_directory: str | Path | None = None, identify: bool = False) -> Task:
        """Sign the reading and write its files. After a change, that makes an amended version.

        Parameters
        ----------
        output_directory : str or Path, optional
            By default the study's directory in the open batch, or else where it was last signed,
            or else its own in `results_directory`.
        identify : bool
            As for `export`.

        Returns
        -------
        Task
            Its result is the directory.
        """
        case = self.require_case()

        def run_steps() -> Steps:
            worklist = self.worklist if self.worklist and self.worklist.case == case else None
            batch_directory = worklist and worklist.result_directory
            directory = (
                output_directory
                or batch_directory
                or signing.find_signed_directory(case)
                or (yield from signing.get_study_directory(self, case, self.results_directory))
            )
            directory = Path(directory).absolute()
            yield from signing.sign_reading(self, case, directory, identify)
            if worklist and directory == batch_directory:
                yield Job("refresh_worklist", {"directory": worklist.directory})
            return directory

        return self.start_task("Signing", run_steps())

    def send(self, destination: str) -> Task:
        """Send the signed reading's DICOM objects to `destination`, which is AET@HOST:PORT."""
        steps = signing.send_signed_reading(self, self.require_case(), destination)
        return self.start_task(f"Sending to {destination}", steps)

    # Many studies

    def open_worklist(self, folder: str | Path, source: str | Path | None = None) -> Task:
        """Open a worklist at the study last read. `worklist` then steps through the rest.

        Parameters
        ----------
        folder : str or Path
            The output directory of `batch` or `serve`, or a tree of DICOM studies.
        source : str or Path, optional
            What the batch was run on, if that was under another account.

        Returns
        -------
        Task
            Its result is the study's case, or None while the service has received no study.
        """

        def run_steps(directory: Path) -> Steps:
            self.save_reviews_and_progress()
            worklist, previous = SceneWorklist(self, directory, source), self.worklist
            listing = yield from worklist.read_steps()
            if worklist.studies and not listing["is_located"]:
                raise UnknownSourceError(
                    "This batch was run on another computer or account. Choose the folder of "
                    "studies or the table that it was run on."
                )
            self.close_worklist()
            if previous and previous.case and previous.case.image:
                previous.case.remove()
            self.worklist = worklist
            set_preference("worklist", str(directory))
            if listing["destinations"] and not get_preference("destination"):
                set_preference("destination", listing["destinations"][0])
            if listing["choice"]:
                self.choose(**listing["choice"])
            return (yield from worklist.open_steps(worklist.index)) if worklist.studies else None

        return self.start_task("Opening the worklist", run_steps(Path(folder).resolve()))

    def close_worklist(self) -> None:
        """Save the open review, and leave its study in the scene."""
        self.save_reviews_and_progress()
        self.worklist = None

    def add_visit(self, folder: str | Path) -> Task:
        """Analyse another DICOM study of the current patient. The result is its case."""

        def run_steps() -> Steps:
            current = self.require_case()
            analysed, choice = yield from analysis.analyse_files(self, {"dicom": folder})
            identity = SceneIdentity(**analysed.study.identity)
            if not identity.key or identity.key != current.patient_id:
                raise InputError(
                    f"That study is of {identity.patient or 'an unnamed patient'}, whose ID is not "
                    f"this patient's ({current.patient_id or 'none is given'}). It was not added."
                )
            keys = [case.image.GetAttribute(STUDY_ATTRIBUTE) for case in list_visits(current)]
            if analysed.study.key in keys:
                raise InputError("That visit is in the scene already.")
            case = analysis.add_analysed_case(self, analysed, choice)
            if analysed.error_message:  # it stays the current case, to be corrected
                raise InputError(analysed.error_message)
            if self.autosave.is_tracked(current):
                location = restoration.ReviewLocation()
                case = yield from restoration.resume_review(self, case, location, is_new=True)
            open_case(current)
            return case

        return self.start_task("Reading the visit", run_steps())

    def compare_visits(self) -> Task:
        """Compare the current patient's visits. The result is follow-up.json as a dict."""

        def run_steps() -> Steps:
            follow_up = SceneFollowUp(self, self.require_case())
            content = yield from follow_up.compare_steps()
            self.follow_up = follow_up
            return content

        return self.start_task("Comparing the visits", run_steps())

    # Training

    def save_to_training_set(self, folder: str | Path, reader: str) -> Task:
        """Add the reviewed case to a training set. The result is its status and reader Dice."""

        def run_steps() -> Steps:
            case = self.require_case()
            yield from self.read_catalog_steps()
            if case["findings"] and not analysis.list_changed_inputs(self, case):
                yield from analysis.measure_reading(self, case)
            review = SceneReading(case).to_training_review(reader)
            study = Snapshot.capture(case, self.number_inputs).to_message()
            request = {"study": study, "review": review, "patient_id": case.patient_id}
            return (yield Job("save_review", {"directory": folder, **request}))

        return self.start_task("Saving to the training set", run_steps(), uses_scene=False)

    def retrain(self, folder: str | Path) -> Task:
        """Train the chosen method on a training set, and compare it with the model in use."""

        def run_steps() -> Steps:
            yield from self.read_catalog_steps()
            selection = self.select_model()
            assert selection is not None
            request = {"directory": folder, "method": selection.method["name"]}
            return (yield Job("retrain", {**request, "current_model": self.choice["model"]}))

        return self.start_task("Training", run_steps(), uses_scene=False)
