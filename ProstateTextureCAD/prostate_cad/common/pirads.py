"""The PI-RADS v2.1 rules that derive a lesion's category from its sequence scores."""

from __future__ import annotations

from .errors import InputError

type Score = int | str  # 1 to 5, or INADEQUATE

INADEQUATE = "X"  # a sequence, lesion or study that cannot be assessed
SCORING_TABLES = ("PZ", "TZ")
SIZE_THRESHOLD_MM = 15  # from this size on, a sequence score of 4 is a 5
CATEGORY_DESCRIPTIONS: dict[Score, str] = {
    1: "clinically significant cancer is highly unlikely",
    2: "clinically significant cancer is unlikely",
    3: "clinically significant cancer is equivocal",
    4: "clinically significant cancer is likely",
    5: "clinically significant cancer is highly likely",
    INADEQUATE: "the study cannot be assessed",
}


def derive_category(
    scoring_table: str | None,
    t2: Score | None = None,
    dwi: Score | None = None,
    dce: str | None = None,
    epe: str | None = None,
) -> int:
    """Derive the PI-RADS v2.1 category of one lesion.

    Parameters
    ----------
    scoring_table : {"PZ", "TZ", None}
        With None, both tables must give the same category.
    t2, dwi : int or "X", optional
        Sequence scores from 1 to 5; "X" if the sequence is inadequate.
    dce : {"positive", "negative", "X"}, optional
    epe : {"none", "possible", "definite"}, optional
        Extraprostatic extension. If definite, a sequence score of 4 counts as 5.

    Returns
    -------
    int
        The category, from 1 to 5.

    Raises
    ------
    InputError
        If the category depends on a missing or inadequate score, or on the missing table.

    Examples
    --------
    >>> [derive_category(table, t2=2, dwi=3, dce="positive") for table in ("PZ", "TZ")]
    [4, 2]
    """
    if scoring_table is None:
        categories = {derive_category(table, t2, dwi, dce, epe) for table in SCORING_TABLES}
        if len(categories) > 1:
            raise InputError("the category depends on the zone, so give the zone")
        return categories.pop()
    if epe == "definite":
        t2, dwi = 5 if t2 == 4 else t2, 5 if dwi == 4 else dwi
    if scoring_table == "PZ" and dwi != INADEQUATE:
        if not isinstance(dwi, int):
            raise InputError("in the peripheral zone the category needs the DWI score")
        return 4 if dwi == 3 and dce == "positive" else dwi
    if not isinstance(t2, int):
        condition = "without adequate DWI" if dwi == INADEQUATE else "in the transition zone"
        raise InputError(f"{condition} the category needs the T2 score")
    if dwi == INADEQUATE:
        if dce in (None, INADEQUATE):
            raise InputError("with neither DWI nor DCE, PI-RADS derives no category")
        return 4 if t2 == 3 and dce == "positive" else t2
    if t2 not in (2, 3):
        return t2
    if not isinstance(dwi, int):
        raise InputError(f"in the transition zone a T2 score of {t2} needs the DWI score")
    return t2 + 1 if dwi >= t2 + 2 else t2


def adjust_score_for_size(score: Score | None, size_mm: float, epe: str | None) -> Score | None:
    """Return the 4 or 5 that a lesion's size and extension imply; other scores are unchanged.

    Parameters
    ----------
    score : int, "X" or None
        A T2 or DWI score.
    size_mm : float
    epe : {"none", "possible", "definite", None}

    Returns
    -------
    int, "X" or None
    """
    if score not in (4, 5):
        return score
    return 5 if round(size_mm) >= SIZE_THRESHOLD_MM or epe == "definite" else 4
