"""The contrast and b-value of an MR frame, as each vendor records them."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal

from .header import DicomHeader

FrameKind = Literal["t2", "adc", "weighted", "other"]

PARAMETRIC_MAP_SOP_CLASS = "1.2.840.10008.5.1.4.1.1.30"

_GE_B_VALUE_OFFSET = 10**9
_MAX_B_VALUE = 10_000
_ADC_CODE = "113041"  # DCM, Apparent Diffusion Coefficient

_UNUSABLE_TYPES = {
    *("LOCALIZER", "PROJECTION IMAGE", "SCREEN SAVE", "P", "PHASE", "PHASE MAP", "R", "REAL"),
    *("I", "IMAGINARY", "T2 MAP", "T2_MAP", "EADC", "EADC_UNSPECIFIED", "EXP", "FA", "COLFA"),
    *("TENSOR", "TENSOR_B0", "TRACE", "DIFFUSION_ANISO", "DIFFUSION_ATTNTD", "SUBTRACTION"),
}
_LOCALISER_WORDS = {"loc", "localizer", "localiser", "scout", "survey"}
_EXPONENTIAL_WORDS = {"eadc", "exp", "exponential"}
_ADC_WORDS = {"adc", "dadc", "apparent"}
_MAP_WORDS = {"fa", "colfa", "fractional", "tensor", "map"}
_DIFFUSION_WORDS = {"dwi", "dw", "diff", "diffusion", "dti", "tracew", "bval", "sdwi", "cdwi"}
_CALCULATED_WORDS = {"calc", "calculated", "computed", "synthetic", "cb", "cdwi", "sdwi"}
_DYNAMIC_WORDS = {"dce", "dyn", "dynamic", "twist", "disco", "grasp", "perf", "perfusion"}
_POSTPROCESSED_WORDS = {"sub", "subtraction", "mip", "ktrans", "kep", "ttp", "auc", "iauc", "wash"}
_FAT_WORDS = {"fs", "fatsat", "fat", "spair", "spir", "stir", "tirm", "water", "dixon"}
_NO_FAT_SUPPRESSION = re.compile(
    r"(?<![a-z])(no|non|not|without|w/?o|ohne|sans|sin|senza|sem|zonder)[ _.-]*(fs|fat|spair|spir)"
    r"|(fs|fat[ _-]?sat)[ _-]*off"
)
_SINGLE_SHOT_WORDS = {"haste", "ssfse", "ssh", "sshtse"}
_SIEMENS_FIT_RANGE = re.compile(r"_b(\d+)_(\d+)")  # in Sequence Name, such as *ep_b50_800
# A description is free text that may contain names and dates. Only these words are repeated.
_TECHNICAL_WORDS = re.compile(
    r"t[12]w?i?|b\d{1,4}|[23]d|ep2d|epi|[tf]se|frfse|ssfse|haste|space|cube|vista|blade|propeller"
    r"|ax|axial|tra|trans|transverse|sag|sagittal|cor|coronal|obl|oblique|[sl]?fov|hr|fs|spair"
    r"|[cs]?dwi|dw|diff|diffusion|dti|mddw|resolve|zoomit|focus|muse|d?adc|apparent|coefficient"
    r"|trace|tracew|calc|bval|synthetic|high|low|multi|prostate|pelvis|repeat|rpt|mpr"
    r"|dce|dyn|dynamic|twist|vibe|disco|grasp|lava|thrive|tfl",
    re.IGNORECASE,
)


def format_series_name(header: DicomHeader) -> str:
    """Return a name such as "series 4 (t2_tse_tra)", without words that could identify anyone."""
    # Tse and Cor are technical terms, and also surnames.
    personal_words = set(re.findall(r"[^\W_]+", header.get_text("PatientName").lower()))
    personal_words.add(header.get_text("PatientID").lower())
    description = "".join(
        word + (separator or " ")
        for word, separator in re.findall(r"([^\W_]+)(_?)", header.get_text("SeriesDescription"))
        if _TECHNICAL_WORDS.fullmatch(word) and word.lower() not in personal_words
    ).strip("_ ")
    number = header.get_number("SeriesNumber")
    name = "series without a number" if number is None else f"series {number:.0f}"
    return f"{name} ({description})" if description else name


def get_description(frame: DicomHeader) -> str:
    """Return the series description, or else the protocol name, in lower case."""
    return (frame.get_text("SeriesDescription") or frame.get_text("ProtocolName")).lower()


def get_description_words(frame: DicomHeader) -> frozenset[str]:
    """Return the words of the description. `T2W` and `t2tse` contain the word `t2`."""
    return _split_words(get_description(frame))


def get_image_types(frame: DicomHeader) -> set[str]:
    """Return the values of Frame Type, or else of Image Type."""
    return set(frame.get_values("FrameType") or frame.get_values("ImageType"))


def get_echo_time_ms(frame: DicomHeader) -> float | None:
    """Return the echo time of an enhanced or a classic frame."""
    return frame.get_number("EffectiveEchoTime") or frame.get_number("EchoTime")


def classify_frame(frame: DicomHeader, has_several_b_values: bool = False) -> FrameKind:
    """Classify a frame's contrast. Scanner attributes take precedence over the description.

    A series that `has_several_b_values` is not a map, even if it is described as "DWI with ADC".
    """
    types, words = get_image_types(frame), get_description_words(frame)
    if frame.sop_class == PARAMETRIC_MAP_SOP_CLASS:
        return "adc" if _is_adc_parametric_map(frame) else "other"
    if is_unusable(frame):
        return "other"
    if types & {"ADC", "ADC_UNSPECIFIED"}:
        return "other" if words & _EXPONENTIAL_WORDS else "adc"
    if types & {"TRACEW", "CALC_BVALUE"}:
        return "weighted"
    is_diffusion = "DIFFUSION" in types or _is_echo_planar(frame) or bool(get_b_value(frame))
    if has_several_b_values or ("ORIGINAL" in types and get_b_value(frame)):
        return "weighted"
    if not is_diffusion and "t2" in words and _is_t2_weighted(frame) and "ORIGINAL" in types:
        return "t2"
    if words & _EXPONENTIAL_WORDS:
        return "other"
    if words & _ADC_WORDS and not (is_diffusion and is_named_with_adc(frame)):
        return "adc"
    if words & _MAP_WORDS and "ORIGINAL" not in types:
        return "other"
    if is_diffusion or words & _DIFFUSION_WORDS:
        return "weighted"
    return "t2" if _is_t2_weighted(frame) else "other"


def is_unusable(frame: DicomHeader) -> bool:
    """Return whether a frame is a localiser, a colour or phase image, or an unused map."""
    # MONOCHROME1 inverts the display only: the stored values keep their meaning.
    return bool(
        get_image_types(frame) & _UNUSABLE_TYPES
        or not frame.get_text("PhotometricInterpretation").startswith("MONOCHROME")
        or (_is_from_vendor(frame, "GE") and frame.get_number("GEImageComponent") in (1, 2, 3))
    )


def is_gradient_echo(frame: DicomHeader) -> bool:
    """Return whether the pulse sequence is a gradient echo."""
    is_enhanced_gradient_echo = frame.get_text("EchoPulseSequence") == "GRADIENT"
    return is_enhanced_gradient_echo or "GR" in frame.get_values("ScanningSequence")


def may_be_dynamic(frame: DicomHeader) -> bool:
    """Return whether a frame has the contrast of DCE: an unprocessed, short-echo gradient echo."""
    return (
        is_gradient_echo(frame)
        and (get_echo_time_ms(frame) or 0) < 10
        and not is_unusable(frame)
        and not get_image_types(frame) & {"SUB", "FAT", "F", "IN_PHASE", "IP", "OPP_PHASE", "OP"}
        and not get_description_words(frame) & (_POSTPROCESSED_WORDS | _LOCALISER_WORDS)
    )


def is_marked_dynamic(frame: DicomHeader) -> bool:
    """Return whether the description or the attributes state that a series is dynamic."""
    return bool(
        get_description_words(frame) & _DYNAMIC_WORDS
        or get_image_types(frame) & {"DYNAMIC", "PERFUSION"}
        or (frame.get_number("NumberOfTemporalPositions") or 0) > 2
    )


def is_calculated(frame: DicomHeader) -> bool:
    """Return whether a diffusion-weighted frame was computed instead of acquired."""
    return bool(
        "CALC_BVALUE" in get_image_types(frame)
        or get_description_words(frame) & _CALCULATED_WORDS
        or get_fitted_b_range(frame)
    )


def is_named_adc(frame: DicomHeader) -> bool:
    """Return whether the description names an ADC that is not exponential."""
    words = get_description_words(frame)
    return bool(words & _ADC_WORDS) and not words & _EXPONENTIAL_WORDS


def is_named_with_adc(frame: DicomHeader) -> bool:
    """Return whether the description is like "DWI + ADC", which all of a scan's images inherit."""
    pattern = r"([+&/]|(?<![a-z])(and|with|mit|und|avec|et|con))[ _]*adc"
    return re.search(pattern, get_description(frame)) is not None


def is_named_localiser(frame: DicomHeader) -> bool:
    """Return whether the description names a localiser."""
    return bool(get_description_words(frame) & _LOCALISER_WORDS)


def is_named_fat_suppressed(frame: DicomHeader) -> bool:
    """Return whether the description names fat suppression, without negating it."""
    is_negated = _NO_FAT_SUPPRESSION.search(get_description(frame))
    return bool(get_description_words(frame) & _FAT_WORDS) and not is_negated


def is_fat_suppressed(frame: DicomHeader) -> bool:
    """Return whether fat is suppressed. The description counts only if no options are listed."""
    options = {*frame.get_values("ScanOptions"), *frame.get_values("SpectrallySelectedSuppression")}
    return bool(
        options & {"FS", "SFS", "WE", "FAT", "FAT_AND_WATER"}
        or get_image_types(frame) & {"WATER", "W", "FAT", "F"}
        or "IR" in frame.get_values("ScanningSequence")
        or frame.get_text("InversionRecovery") == "YES"
        or (not options and is_named_fat_suppressed(frame))
    )


def is_single_shot(frame: DicomHeader) -> bool:
    """Return whether the description or Siemens' sequence name denotes a single-shot T2."""
    is_named = bool(get_description_words(frame) & _SINGLE_SHOT_WORDS)
    return is_named or "h2d" in frame.get_text("SequenceName")


def get_b_value(frame: DicomHeader) -> float | None:
    """Return the b-value in s/mm² that the attributes state, or None."""
    value = None
    if _is_from_vendor(frame, "Siemens"):
        value = frame.get_number("SiemensBValue")
    elif _is_from_vendor(frame, "Philips"):
        value = frame.get_number("PhilipsBValue")
    elif _is_from_vendor(frame, "GE") and (
        _is_echo_planar(frame) or get_description_words(frame) & _DIFFUSION_WORDS
    ):  # other GE sequences store unrelated values in this tag
        value = frame.get_number("GEBValue")
        value = value and value % _GE_B_VALUE_OFFSET
    if value is None:
        value = frame.get_number("DiffusionBValue")
    if value is None and frame.get_text("Manufacturer").upper().startswith("UIH"):
        value = frame.get_number("UIHBValue")
    if value is None:
        # Sequence Name survives anonymisation. `*ep_b800t` and `ep_b800#3` state one b-value.
        match = re.search(r"_b(\d+)(?![\d_])", frame.get_text("SequenceName"))
        value = float(match[1]) if match else None
    return round(value) if value is not None and 0 <= value <= _MAX_B_VALUE else None


def get_single_volume_b_value(frame: DicomHeader) -> float | None:
    """Return the b-value of a series of one volume, which may be calculated.

    Some workstations copy the source's attributes into a calculated image, and state the new
    b-value in the description only. A description with a higher b-value than the attributes
    therefore makes it unknown, and one with a lower b-value is the source's. Siemens updates its
    own tag.
    """
    value = get_b_value(frame)
    description = frame.get_text("SeriesDescription").lower()
    described = re.findall(r"(?<![a-z])[cs]?b[ =_-]{0,3}(\d{3,4})(?![_ ,/-]?\d)", description)
    is_reliable = "ORIGINAL" in get_image_types(frame) or _is_from_vendor(frame, "Siemens")
    if len(described) != 1 or (value is not None and is_reliable):
        return value
    if not value:
        return float(described[0])
    return value if value >= float(described[0]) else None


def get_fitted_b_range(frame: DicomHeader) -> tuple[float, ...]:
    """Return the lowest and highest b-value that Siemens fitted a map from; empty if unknown."""
    match = _SIEMENS_FIT_RANGE.search(frame.get_text("SequenceName"))
    return tuple(map(float, match.groups())) if match else ()


@lru_cache(maxsize=256)
def _split_words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"t[12]|[a-z]+", text))


def _is_from_vendor(frame: DicomHeader, vendor: str) -> bool:
    creator = frame.get_text(f"{vendor}Creator") or frame.get_text("Manufacturer")
    return creator.upper().startswith(vendor.upper())


def _is_adc_parametric_map(frame: DicomHeader) -> bool:
    """Use the coded quantity; without one, the mapping's label, the type and the description."""
    concepts = [
        concept
        for quantity in frame.get_items("QuantityDefinitionSequence")
        for concept in quantity.get_items("ConceptCodeSequence")
    ]
    labels = [concept.get_text("CodeMeaning") for concept in concepts[:1]] or [
        frame.get_text("LUTLabel"),
        get_description(frame),
        *get_image_types(frame),
    ]
    words = _split_words(" ".join(labels).lower())
    return any(concept.get_text("CodeValue") == _ADC_CODE for concept in concepts) or (
        bool(words & _ADC_WORDS) and not words & {*_EXPONENTIAL_WORDS, "kurtosis"}
    )


def _is_echo_planar(frame: DicomHeader) -> bool:
    """Return whether it is spin-echo EPI. Gradient-echo EPI is perfusion or BOLD."""
    sequence = frame.get_values("ScanningSequence")
    is_epi = "EP" in sequence if sequence else frame.get_text("EchoPlanarPulseSequence") == "YES"
    return is_epi and not is_gradient_echo(frame)


def _is_t2_weighted(frame: DicomHeader) -> bool:
    if is_gradient_echo(frame):
        return False
    echo_time_ms = get_echo_time_ms(frame)
    if not echo_time_ms:
        return "t2" in get_description_words(frame) or frame.get_text("AcquisitionContrast") == "T2"
    # Much longer echo times show fluid alone, as in urography.
    return 60 <= echo_time_ms <= 300 and (frame.get_number("RepetitionTime") or 1000) >= 800
