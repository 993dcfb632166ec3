"""The report and the files that an evaluation writes."""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..io.tables import encode_csv
from .html import format_with_interval, render_page

Rows = Sequence[Mapping[str, Any]]

_MAX_MISS_PICTURES = 40
# The metrics of each table of the report, in order, with their labels.
METRIC_TABLES = {
    "Main metrics": {
        "voxel_auc": "Voxel AUC",
        "pz_voxel_auc": "Voxel AUC in the PZ",
        "lesion_ap": "Lesion AP",
        "patient_auc": "Patient AUC",
    },
    "Patients, at the operating point": {
        "patient_sensitivity": "Sensitivity",
        "patient_specificity": "Specificity",
        "patient_ppv": "PPV",
        "patient_npv": "NPV",
    },
    "Patient AUC beside clinical scores": {
        "psa_density_auc": "PSA density",
        "gain_over_psa_density": "Gain over it",
        "pirads_auc": "PI-RADS",
        "gain_over_pirads": "Gain over it",
    },
    "Calibration of the patient score": {
        "calibration_slope": "Slope",
        "calibration_intercept": "Intercept",
        "mean_patient_score": "Mean score",
        "prevalence": "Prevalence",
    },
    "Lesions, at the operating point": {
        "lesion_sensitivity": "Fraction found",
        "false_lesions_per_case": "False per study",
        "false_lesions_per_benign_case": "False per benign study",
        "dice_found": "Dice of those found",
    },
    "Voxels, at the operating point": {
        "sensitivity": "Sensitivity",
        "specificity": "Specificity",
        "accuracy": "Accuracy",
        "dice": "Dice",
    },
    "Other ranking metrics": {
        "voxel_auc_in_gland": "Voxel AUC inside the gland",
        "lesion_ap_sensitive": "Lesion AP, sensitive",
        "lesion_ap_pooled": "Lesion AP, pooled",
        "patient_auc_pooled": "Patient AUC, pooled",
    },
    "Other calibration metrics": {
        "probability_over_volume": "Probability over volume",
        "voxel_brier": "Brier, voxels",
        "lesion_brier": "Brier, lesions",
        "patient_brier": "Brier, patients",
    },
}
_GROUP_METRICS = {
    "patient_auc": "Patient AUC",
    "patient_sensitivity": "Sensitivity",
    "patient_specificity": "Specificity",
    "lesion_ap": "Lesion AP",
}
_BIN_AXES = ("predicted", "observed")
_RULE_COLUMNS = ("method", "rule", "cases")
_CONFUSION_CELLS = ("true_positives", "false_positives", "false_negatives", "true_negatives")


def write_evaluation(
    metrics: Mapping[str, Any], case_rows: Rows, lesion_rows: Rows, output_directory: Path
) -> None:
    """Write `report.html`, `metrics.json`, the CSV tables and the SVG plots.

    Parameters
    ----------
    metrics : mapping
        The content of `metrics.json`.
    case_rows, lesion_rows : sequence of mapping
        The rows of `cases.csv` and `lesions.csv`. A missed lesion's `pictures` go in the report.
    output_directory : Path
    """
    from .evaluation_plots import render_plots

    for name, (columns, rows) in _build_tables(metrics, case_rows, lesion_rows).items():
        (output_directory / f"{name}.csv").write_bytes(encode_csv(columns, rows))
    plots = render_plots(metrics)
    for name, svg in plots.items():
        (output_directory / f"{name}.svg").write_bytes(svg)
    text = json.dumps(metrics, indent=1, allow_nan=False)
    (output_directory / "metrics.json").write_text(text, "utf-8")
    page = _render_report(metrics, case_rows, lesion_rows, plots)
    (output_directory / "report.html").write_text(page, "utf-8")


def format_summary_lines(metrics: Mapping[str, Any]) -> list[str]:
    """Return the main metrics of `metrics.json` and their caveats, as lines for a terminal."""

    def format_line(prefix: str, row: Mapping[str, Any], labels: Mapping[str, str]) -> str:
        parts = [
            f"{labels[k]} {format_with_interval(row, k)}" for k in labels if row[k] is not None
        ]
        return f"{prefix}: {'; '.join(parts) or 'no metric is defined'}"

    methods, baselines = metrics["methods"], metrics["baselines"]
    main_labels, patient_labels, *_ = METRIC_TABLES.values()
    return [
        *metrics["flags"],
        f"{metrics['patients']} patients, {metrics['with_cancer']} with cancer; "
        f"{metrics['protocol']}.",
        *(format_line(row["name"], row, main_labels) for row in (*methods, *baselines)),
        format_line(f"{methods[0]['name']}, at its operating point", metrics, patient_labels),
        *(
            format_line(f"{column} = {value} ({group['cases']} studies)", group, _GROUP_METRICS)
            for column, groups in metrics["groups"].items()
            for value, group in groups.items()
        ),
        *filter(None, [metrics["caution"]]),
        *metrics["notes"],
        *(f"Left out {case}: {reason}" for case, reason in metrics["left_out"].items()),
    ]


def _build_tables(
    metrics: Mapping[str, Any], case_rows: Rows, lesion_rows: Rows
) -> dict[str, tuple[Sequence[str], Rows]]:
    """Return each CSV file's columns and rows, by file stem."""
    methods = [*metrics["methods"], *metrics["baselines"]]
    rules = [
        _flatten_intervals({"method": method["name"], **rule})
        for method in methods
        for rule in method["decision_rules"]
    ]
    curves = [
        (method["name"], name, points)
        for method in methods
        for name, points in method["curves"].items()
        if name != "reliability"
    ]
    curves += [(name, "decision", xy) for name, xy in metrics["reference_decision_curves"].items()]
    curves += [
        (method["name"], f"calibration_{level}", [[b[k] for b in bins] for k in _BIN_AXES])
        for method in methods
        for level, bins in method["curves"]["reliability"].items()
    ]
    curve_rows = [
        {"method": method, "curve": name, "x": x, "y": y}
        for method, name, points in curves
        for x, y in zip(*points, strict=True)
    ]
    lesion_keys = (
        lesion_rows[0] if lesion_rows else ("case", "patient", "method", "repeat", "outcome")
    )
    proportions = _list_interval_columns("sensitivity", "specificity", "ppv", "npv", "accuracy")
    savings = _list_interval_columns("biopsies_avoided", "cancers_missed")
    tables: dict[str, tuple[Sequence[str], Rows]] = {
        "cases": (list(case_rows[0]), case_rows),
        "lesions": ([key for key in lesion_keys if key != "pictures"], lesion_rows),
        "cohort": (list(metrics["cohort"][0]), metrics["cohort"]),
        "confusion": ([*_RULE_COLUMNS, *_CONFUSION_CELLS, *proportions], rules),
        "biopsies": ([*_RULE_COLUMNS, "true_negatives", "false_negatives", *savings], rules),
        "curves": (["method", "curve", "x", "y"], curve_rows),
    }
    group_rows = [
        _flatten_intervals({"method": method["name"], "column": column, "value": value, **group})
        for method in metrics["methods"]
        for column, groups in method["groups"].items()
        for value, group in groups.items()
    ]
    if group_rows:
        tables["groups"] = ([key for key in group_rows[0] if key != "baseline"], group_rows)
    return tables


def _list_interval_columns(*names: str) -> list[str]:
    return [name + suffix for name in names for suffix in ("", "_low", "_high")]


def _flatten_intervals(row: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each NAME_interval by NAME_low and NAME_high."""
    flat = {}
    for key, value in row.items():
        if (name := key.removesuffix("_interval")) == key:
            flat[key] = value
        else:
            flat[f"{name}_low"], flat[f"{name}_high"] = value or (None, None)
    return flat


def _render_report(
    metrics: Mapping[str, Any], case_rows: Rows, lesion_rows: Rows, plots: Mapping[str, bytes]
) -> str:
    methods = metrics["methods"]

    def select_defined(labels: Mapping[str, str]) -> dict[str, str]:
        return {k: labels[k] for k in labels if any(row[k] is not None for row in methods)}

    tables = {title: select_defined(labels) for title, labels in METRIC_TABLES.items()}
    first_run = [r for r in case_rows if (r["method"], r["repeat"]) == (methods[0]["name"], 1)]
    misses = sorted((r for r in lesion_rows if r["pictures"]), key=lambda row: -row["true_ml"])
    return render_page(
        "evaluation.html",
        metrics=metrics,
        rows=[*methods, *metrics["baselines"]],
        tables={title: labels for title, labels in tables.items() if labels},
        labels={name: label for table in METRIC_TABLES.values() for name, label in table.items()},
        group_labels=select_defined(_GROUP_METRICS),
        cohort_rows=_format_cohort_table(metrics["cohort"]),
        format_metric=format_with_interval,
        format_count=_format_count,
        plots={
            name: f"data:image/svg+xml;base64,{b64encode(svg).decode()}"
            for name, svg in plots.items()
        },
        misses=misses[:_MAX_MISS_PICTURES],
        miss_count=len(misses),
        cases=sorted(first_run, key=lambda row: -row["patient_score"]),
        has_lesion_metrics=metrics["false_lesions_per_case"] is not None,
    )


def _format_count(count: float) -> str:
    """Format a count, which is fractional if it is a mean over repeats."""
    return f"{count:.1f}".removesuffix(".0")


def _format_cohort_table(rows: Rows) -> list[list[str]]:
    """Return rows of text: counts as "n (%)", and quartiles as "median (q1 to q3)"."""
    subsets, totals, formatted = ("all", "cancer", "benign"), rows[0], []
    for index, row in enumerate(rows):
        label = row["characteristic"]
        if row["statistic"] == "median":
            quartiles = ([each[key] for each in rows[index : index + 3]] for key in subsets)
            decimals = 2 if row["all"] < 1 else 1 if row["all"] < 20 else 0
            pattern = "{1:.{0}f} ({2:.{0}f} to {3:.{0}f})"
            cells = ["–" if q[0] is None else pattern.format(decimals, *q) for q in quartiles]
            formatted.append([label, *cells])
        elif label in ("Studies", "Patients"):
            formatted.append([label, *(str(row[key]) for key in subsets)])
        elif row["statistic"] == "count":
            cells = [f"{row[k]} ({row[k] / totals[k]:.0%})" if totals[k] else "–" for k in subsets]
            formatted.append([label, *cells])
    return formatted
