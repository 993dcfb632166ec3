"""Setting Qt widgets to show a value, without disturbing a user who is editing them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import qt

from ..scene.identity import get_identity
from ..scene.images import Node

UNSET = "\N{EN DASH}"  # no typed letter selects it
GRADE_LABELS = {0: "Benign"} | {grade: f"ISUP grade {grade}" for grade in range(1, 6)}

_MAX_VISIBLE_ROWS = 6


def set_property(widget: Any, name: str, value: Any) -> None:
    """Set a property only if it differs, so that the cursor and the selection stay."""
    if getattr(widget, name) != value:
        setattr(widget, name, value)


def set_label_text(label: Any, text: str) -> None:
    """Set a label's text, and hide the label if `text` is empty."""
    set_property(label, "text", text)
    label.setVisible(bool(text))


def fill_combo(combo: Any, texts: Sequence[str], current_index: int) -> None:
    """Set the entries of a combo box if they differ, and select one."""
    if [combo.itemText(index) for index in range(combo.count)] != list(texts):
        combo.clear()
        combo.addItems(list(texts))
    combo.setCurrentIndex(current_index)


def fill_table(table: Any, rows: Sequence[Sequence[str]], fixed_row_count: int = 0) -> None:
    """Set a table's cells. Its height fits `fixed_row_count` rows, or else `rows`, if any."""
    table.setRowCount(len(rows))
    for row, cells in enumerate(rows):
        for column, text in enumerate(cells):
            table.setItem(row, column, qt.QTableWidgetItem(text))
    for column in range(table.columnCount - 1):  # the last column stretches
        table.resizeColumnToContents(column)
    row_count = fixed_row_count or min(len(rows), _MAX_VISIBLE_ROWS)
    height = row_count * table.verticalHeader().defaultSectionSize
    table.setSizePolicy(qt.QSizePolicy.Expanding, qt.QSizePolicy.Fixed)
    table.setFixedHeight(table.horizontalHeader().sizeHint.height() + height + 6)
    table.setVisible(bool(row_count))


def create_compact_combo() -> Any:
    """Return a combo box that does not widen the panel to fit its longest entry."""
    combo = qt.QComboBox()
    combo.setSizeAdjustPolicy(qt.QComboBox.AdjustToMinimumContentsLengthWithIcon)
    combo.setMinimumContentsLength(8)
    return protect_combo(combo)


def protect_combo(combo: Any) -> Any:
    """Make the mouse wheel scroll past `combo`, and keep its keys from the panel's shortcuts."""
    combo.setFocusPolicy(qt.Qt.StrongFocus)
    combo.installEventFilter(_get_combo_filter())
    return combo


class _ComboFilter(qt.QObject):
    def eventFilter(self, combo: Any, event: Any) -> bool:
        if event.type() == qt.QEvent.Wheel:
            event.ignore()  # which passes it on to the parent
            return True
        if event.type() == qt.QEvent.ShortcutOverride and event.text().isalpha():
            # A and X decide on a lesion, so they never act from a list, even one without them.
            initials = {combo.itemText(index)[:1].upper() for index in range(combo.count)}
            if event.text().upper() in {"A", "X", *initials}:
                event.accept()
                return True
        return False


@cache
def _get_combo_filter() -> _ComboFilter:
    return _ComboFilter()


class ValueSelector:
    """A combo box whose entries stand for values. The first entry stands for None."""

    def __init__(self, combo: Any, values: Sequence[Any], labels: Mapping[Any, str]) -> None:
        self.combo, self._values = combo, [None, *values]
        texts = [
            labels.get(value) or f"{str(value)[0].upper()}{str(value)[1:]}" for value in values
        ]
        fill_combo(combo, [labels.get(None, UNSET), *texts], 0)

    @property
    def value(self) -> Any:
        """The selected entry's value."""
        return self._values[self.combo.currentIndex]

    def set_value(self, value: Any, default_text: str | None = None) -> None:
        """Select the entry of `value`, and label the first entry with `default_text`."""
        self.combo.setCurrentIndex(self._values.index(value) if value in self._values else 0)
        if default_text is not None:
            self.combo.setItemText(0, f"({default_text})" if default_text else UNSET)


class NodeSelector:
    """A combo box of nodes, each named with its patient, followed by series that are not loaded.

    Slicer's own selector would offer our results, and move to a neighbour when a node is removed.
    """

    def __init__(self, combo: Any) -> None:
        self.combo = combo
        self._nodes: list[Node] = [None]
        self._series_uids: list[str] = []

    @property
    def selected_node(self) -> Node:
        """The selected node, or None."""
        node = dict(enumerate(self._nodes)).get(self.combo.currentIndex)
        return node if node and node.GetScene() else None

    @property
    def selected_series_uid(self) -> str | None:
        """The UID of the selected series, or None if a node is selected."""
        return dict(enumerate(self._series_uids, len(self._nodes))).get(self.combo.currentIndex)

    def set_nodes(
        self, nodes: Sequence[Node], current: Node, series: Mapping[str, str] | None = None
    ) -> None:
        """List `nodes`, then the titles in `series`, which is keyed by UID; select `current`."""
        self._nodes = [None, *dict.fromkeys(filter(None, [*nodes, current]))]
        self._series_uids = list(series or {})
        texts = ["None", *map(_format_node_label, self._nodes[1:]), *(series or {}).values()]
        fill_combo(self.combo, texts, self._nodes.index(current))


def _format_node_label(node: Node) -> str:
    name, identity = node.GetName(), get_identity(node)
    missing_parts = [part for part in (identity.date, identity.patient) if part not in name]
    return " – ".join([name, *missing_parts])
