"""The plots of an evaluation, as SVG."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Metrics = Mapping[str, Any]  # the content of metrics.json, or one method's part of it
StyledMethods = Sequence[tuple[Metrics, dict[str, Any]]]

_MAX_PLOTTED_METHODS = 8
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c564b")
_GUIDE_STYLE: dict[str, Any] = {"color": "#c9d0d9", "linewidth": 0.8, "zorder": 0}
_RULE_MARKERS: dict[str, dict[str, Any]] = {
    "model": {"marker": "o", "color": _COLOURS[0]},
    "pirads>=3": {"marker": "^", "color": "#a3231b"},
    "pirads>=4": {"marker": "s", "color": "#a3231b"},
}
_MIN_VOXEL_PROBABILITY = 1e-4  # the lower limit of the logarithmic axes
_UNIT_LIMITS = (-0.02, 1.02)


def render_plots(metrics: Metrics) -> dict[str, bytes]:
    """Render each plot that is defined on the cohort.

    Parameters
    ----------
    metrics : mapping
        The content of `metrics.json`.

    Returns
    -------
    dict
        SVG files by their stems. `features-N` belongs to the N-th method.
    """
    styled = _assign_styles(metrics["methods"], metrics["baselines"])
    plotters: dict[str, tuple[str, Callable[[Axes, StyledMethods], None]]] = {
        "roc": ("patient_roc", partial(_plot_patient_roc, metrics)),
        "biopsies": ("patient_roc", partial(_plot_biopsies_avoided, metrics)),
        "decision-curve": ("decision", partial(_plot_decision_curves, metrics)),
        "froc": ("froc", _plot_froc),
        "roc-voxels": ("voxel_roc", _plot_voxel_roc),
        "calibration": ("patients", partial(_plot_calibration, "patients")),
        "calibration-lesions": ("lesions", partial(_plot_calibration, "lesions")),
        "calibration-voxels": ("voxels", partial(_plot_calibration, "voxels")),
    }
    plots = {}
    for name, (curve, plot) in plotters.items():
        if any(_has_curve(method, curve) for method in metrics["methods"]):
            figure = Figure((4.2, 4.4), layout="constrained")
            plot(figure.subplots(), [pair for pair in styled if _has_curve(pair[0], curve)])
            figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize="small")
            plots[name] = _encode_svg(figure)
    for position, method in enumerate(metrics["methods"][:_MAX_PLOTTED_METHODS], 1):
        if method["correlation"]["features"]:
            plots[f"features-{position}"] = _encode_svg(_plot_features(method))
    return plots


def _has_curve(method: Metrics, name: str) -> bool:
    return bool(method["curves"].get(name) or method["curves"]["reliability"].get(name))


def _assign_styles(methods: Sequence[Metrics], baselines: Sequence[Metrics]) -> StyledMethods:
    """Pair each method with its line style. Of a long sweep, only the best are plotted."""
    if len(methods) > _MAX_PLOTTED_METHODS:
        others = sorted(methods[1:], key=lambda row: -(row["voxel_auc"] or row["patient_auc"] or 0))
        methods = [methods[0], *others[: _MAX_PLOTTED_METHODS - 1]]
    styles = [{"color": colour} for colour in _COLOURS[: len(methods)]]
    styles += [{"color": "#555555", "linestyle": dashes} for dashes in ("--", "-.", ":")]
    # Matplotlib hides a label that starts with "_", and parses text between "$" as a formula.
    return [
        (method, {"label": " " + method["name"].replace("$", r"\$"), **style})
        for method, style in zip([*methods, *baselines], styles, strict=False)
    ]


def _plot_patient_roc(metrics: Metrics, axes: Axes, methods: StyledMethods) -> None:
    for method, style in methods:
        axes.plot(*method["curves"]["patient_roc"], **style)
    _mark_decision_rules(axes, metrics, lambda r: (1 - r["specificity"], r["sensitivity"]))
    _format_roc_axes(axes, "ROC, patients")


def _plot_voxel_roc(axes: Axes, methods: StyledMethods) -> None:
    for method, style in methods:
        axes.plot(*method["curves"]["voxel_roc"], **style)
    _format_roc_axes(axes, "ROC, voxels (mean of studies)")


def _format_roc_axes(axes: Axes, title: str) -> None:
    axes.plot([0, 1], [0, 1], **_GUIDE_STYLE)
    axes.set(title=title, xlabel="1 − specificity", ylabel="Sensitivity", ylim=_UNIT_LIMITS)


def _mark_decision_rules(
    axes: Axes, metrics: Metrics, get_point: Callable[[Metrics], tuple[float, float]]
) -> None:
    for rule in metrics["decision_rules"]:
        style = _RULE_MARKERS.get(rule["rule"])
        if style and None not in (rule["sensitivity"], rule["specificity"]):
            label = " Operating point" if rule["rule"] == "model" else f" {rule['label']}"
            label += f" (n = {rule['cases']})" * (rule["cases"] != metrics["cases"])
            axes.plot(*get_point(rule), linestyle="none", label=label, zorder=3, **style)


def _plot_biopsies_avoided(metrics: Metrics, axes: Axes, methods: StyledMethods) -> None:
    for method, style in methods:
        false_rate, true_rate = np.array(method["curves"]["patient_roc"])
        referred = method["prevalence"] * true_rate + (1 - method["prevalence"]) * false_rate
        axes.plot(1 - referred, 1 - true_rate, **style)
    _mark_decision_rules(axes, metrics, lambda r: (r["biopsies_avoided"], r["cancers_missed"]))
    axes.plot([0, 1], [0, 1], **_GUIDE_STYLE)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:.0%}")
    axes.set(title="Biopsy only above a score", xlabel="Biopsies avoided", ylabel="Cancers missed")


def _plot_decision_curves(metrics: Metrics, axes: Axes, methods: StyledMethods) -> None:
    for method, style in methods:
        if method["cases"] == metrics["cases"]:  # net benefit depends on the cohort's prevalence
            axes.plot(*method["curves"]["decision"], **style)
    styles = [("#1b2430", "-"), ("#a3231b", ":"), ("#a3231b", "-.")]
    curves = metrics["reference_decision_curves"].items()
    for (label, points), (colour, dashes) in zip(curves, styles, strict=False):
        axes.plot(*points, color=colour, linestyle=dashes, linewidth=1, label=f" {label}")
    axes.axhline(0, label=" Biopsy for none", **_GUIDE_STYLE | {"linewidth": 1.5})
    axes.set(title="Decision curve", xlabel="Threshold probability", ylabel="Net benefit")
    axes.set(xlim=(0, 0.5), ylim=(-0.15 * metrics["prevalence"], 1.08 * metrics["prevalence"]))


def _plot_froc(axes: Axes, methods: StyledMethods) -> None:
    for method, style in methods:
        axes.plot(*method["curves"]["froc"], drawstyle="steps-post", **style)
    axes.set_xscale("symlog", linthresh=1)
    axes.set_xlim(-0.02, max(axes.get_xlim()[1], 1))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xticks([x for x in (0, 0.5, 1, 2, 5, 10, 20, 50) if x <= axes.get_xlim()[1]])
    axes.set(title="FROC, to the sensitive point", ylim=_UNIT_LIMITS)
    axes.set(xlabel="False findings per study", ylabel="Fraction of lesions found")


def _plot_calibration(level: str, axes: Axes, methods: StyledMethods) -> None:
    """Plot observed against predicted frequency; logarithmically for voxels, most being near 0."""
    minimum = _MIN_VOXEL_PROBABILITY if level == "voxels" else 0
    for method, style in methods:
        bins = method["curves"]["reliability"][level]
        predicted, observed = (
            [max(each[name], minimum) for each in bins] for name in ("predicted", "observed")
        )
        if level == "patients" and method is methods[0][0]:
            limits = np.transpose([each["observed_interval"] for each in bins])
            axes.vlines(predicted, *limits, color=style["color"], linewidth=0.8)
            if (slope := method["calibration_slope"]) is not None:
                text = f"Slope {slope:.2f}, intercept {method['calibration_intercept']:.2f}"
                axes.text(
                    0.97, 0.03, text, color=style["color"], ha="right", transform=axes.transAxes
                )
        axes.plot(predicted, observed, marker="o", markersize=3.5, **style)
    axes.plot([minimum, 1], [minimum, 1], **_GUIDE_STYLE)
    if minimum:
        axes.set(xscale="log", yscale="log")
    axes.set(
        title=f"Calibration, {level}", xlabel="Predicted", ylabel="Observed fraction of cancer"
    )


def _plot_features(method: Metrics) -> Figure:
    """Plot how often the leading features were selected, beside their correlations."""
    names = method["correlation"]["features"]
    figure = Figure((10, 2.2 + 0.24 * len(names)), layout="constrained")
    bar_axes, matrix_axes = figure.subplots(1, 2, sharey=True, width_ratios=(1, 2))
    indices = range(len(names))
    bar_axes.barh(indices, [method["selected"][name] for name in names], color=_COLOURS[0])
    bar_axes.set(title="Fraction of models using it", xlim=(0, 1))
    bar_axes.set_yticks(indices, [f"{name}  {number}" for number, name in enumerate(names, 1)])
    matrix = method["correlation"]["matrix"]
    image = matrix_axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    matrix_axes.set_xticks(indices, [str(index + 1) for index in indices])
    matrix_axes.set_title("Correlation (Pearson)")
    figure.colorbar(image)
    return figure


def _encode_svg(figure: Figure) -> bytes:
    buffer = BytesIO()
    with rc_context({"svg.hashsalt": "prostate-cad"}):  # makes the element IDs reproducible
        figure.savefig(buffer, format="svg", metadata={"Creator": None, "Date": None})
    return buffer.getvalue()
