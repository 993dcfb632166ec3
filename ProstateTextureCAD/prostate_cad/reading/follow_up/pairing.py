"""Track lesions across a patient's visits, including merges and splits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ...volume import Array, Volume
from .alignment import transform_points
from .visit import Visit

# One lesion over time: its label by visit index. None means that the reader marked it absent.
Track = dict[int, int | None]

# Limits on the median distance from the smaller mask's voxels to the larger mask, after alignment.
_MAX_MATCH_DISTANCE_MM = 5.0
_MAX_OVERLAP_DISTANCE_MM = 1.5
_FORBIDDEN_COST = 1e6


class LesionStatus(StrEnum):
    """The state of a tracked lesion at one visit."""

    BASELINE = "baseline"
    MATCHED = "matched"
    NEW = "new"
    SPLIT = "split"
    MERGED = "merged"
    NO_LONGER_SEEN = "no longer seen"
    NOT_SEEN = "not seen"
    NOT_ASSESSED = "not assessed"
    FIRST_ASSESSED = "first assessed"


@dataclass(frozen=True, eq=False)
class Timeline:
    """A patient's visits, oldest first, each with its affine transform to the first."""

    visits: Sequence[Visit]
    to_first: Sequence[Array]
    corrections: Sequence[Track] = ()  # the reader's pairings

    def pair_lesions(self) -> list[Track]:
        """Assign every lesion of every visit to exactly one track.

        The `corrections` are kept, and extended to the other visits.

        Returns
        -------
        list of Track
            Ordered by first visit, then by label.
        """
        tracks = [dict(track) for track in self.corrections]
        for index, visit in enumerate(self.visits):
            assigned = {track.get(index) for track in tracks}
            labels = [label for label in visit.lesions if label not in assigned]
            open_tracks = [track for track in tracks if index not in track]
            costs = np.reshape(
                [self._compute_cost(t, index, label) for t in open_tracks for label in labels],
                (len(open_tracks), len(labels)),
            )
            for row, column in zip(*linear_sum_assignment(costs), strict=True):
                if costs[row, column] < _FORBIDDEN_COST:
                    open_tracks[row][index] = labels[column]
                    assigned.add(labels[column])
            tracks += [{index: label} for label in labels if label not in assigned]
        return sorted(tracks, key=lambda track: min(_get_observations(track).items()))

    def get_status(self, track: Track, index: int) -> LesionStatus:
        """Return the status of `track` at the visit `index`."""
        was_seen = min(_get_observations(track)) < index
        if track.get(index) is not None:
            if was_seen or not index:
                return LesionStatus.MATCHED if index else LesionStatus.BASELINE
            if self._find_overlapping_labels(track, index - 1):
                return LesionStatus.SPLIT
            was_assessed = any(self.is_assessed(track, earlier) for earlier in range(index))
            return LesionStatus.NEW if was_assessed else LesionStatus.FIRST_ASSESSED
        if not self.is_assessed(track, index):
            return LesionStatus.NOT_ASSESSED
        if not was_seen:
            return LesionStatus.NOT_SEEN
        is_merged = self._find_overlapping_labels(track, index)
        return LesionStatus.MERGED if is_merged else LesionStatus.NO_LONGER_SEEN

    def group_tracks(self, tracks: Sequence[Track], start: int, end: int) -> list[list[Track]]:
        """Group the tracks whose lesions merge or split between two visits.

        Parameters
        ----------
        tracks : sequence of Track
        start, end : int
            Visit indices.

        Returns
        -------
        list of list of Track
            For each of `tracks`, the members of its group, itself included.
        """
        adjacency = np.eye(len(tracks), dtype=bool)
        for row, track in enumerate(tracks):
            for present, absent in ((start, end), (end, start)):
                if track.get(present) is not None:
                    labels = self._find_overlapping_labels(track, absent, present)
                    adjacency[row] |= [other.get(absent) in labels for other in tracks]
        _, components = connected_components(adjacency, directed=False)
        return [
            [tracks[i] for i in np.flatnonzero(components == each).tolist()] for each in components
        ]

    def find_reference(self, track: Track, index: int) -> tuple[int, int]:
        """Return the visit and label of the last observation before `index`, or else the next."""
        observations = _get_observations(track)
        others = [visit for visit in observations if visit != index] or [index]
        reference = min(others, key=lambda visit: (visit > index, abs(visit - index)))
        return reference, observations[reference]

    def project_lesion(self, track: Track, index: int, reference: int | None = None) -> Array:
        """Map the voxels of `track` at the visit `reference` to LPS points at the visit `index`.

        `reference` defaults to the result of `find_reference`.
        """
        if reference is None:
            reference, _ = self.find_reference(track, index)
        points = self.visits[reference].points_mm[_get_observations(track)[reference]]
        transform = np.linalg.solve(self.to_first[index], self.to_first[reference])
        return transform_points(points, transform)

    def is_assessed(self, track: Track, index: int) -> bool:
        """Return whether the location of `track` was assessed at the visit `index`."""
        visit, points = self.visits[index], self.project_lesion(track, index)
        assessed = _sample_mask(visit.region, points, outside=False)
        missed = _sample_mask(visit.gland, points, outside=True) & ~assessed
        return bool(assessed.mean() >= 0.5 and missed.mean() <= 0.25)

    def _find_overlapping_labels(
        self, track: Track, index: int, reference: int | None = None
    ) -> list[int]:
        """Return the lesions at the location of `track`, at a visit where it is unassigned."""
        if index in track:
            return []
        if reference is None:
            reference, _ = self.find_reference(track, index)
        # The reader has decided what became of these at `reference`, and it is not this lesion.
        unpaired = {
            correction.get(index)
            for correction in self.corrections
            if reference in correction and correction[reference] is None
        }
        projected = self.project_lesion(track, index, reference)
        return [
            label
            for label, points in self.visits[index].points_mm.items()
            if label not in unpaired
            and _compute_distance_mm(projected, points) <= _MAX_OVERLAP_DISTANCE_MM
        ]

    def _compute_cost(self, track: Track, index: int, label: int) -> float:
        projected, points = self.project_lesion(track, index), self.visits[index].points_mm[label]
        if (distance_mm := _compute_distance_mm(projected, points)) > _MAX_MATCH_DISTANCE_MM:
            return _FORBIDDEN_COST
        centroid_distance_mm = float(np.linalg.norm(projected.mean(axis=0) - points.mean(axis=0)))
        return distance_mm + centroid_distance_mm / 2 + abs(np.log(len(projected) / len(points)))


def _get_observations(track: Mapping[int, int | None]) -> dict[int, int]:
    return {index: label for index, label in track.items() if label is not None}


def _compute_distance_mm(first: Array, second: Array) -> float:
    smaller, larger = sorted((first, second), key=len)
    return float(np.median(KDTree(larger).query(smaller)[0]))


def _sample_mask(mask: Volume, points_mm: Array, *, outside: bool) -> Array:
    indices = np.rint(mask.grid.to_index(points_mm)).astype(int)
    clipped = indices.clip(0, np.array(mask.grid.shape) - 1)
    return np.where((clipped == indices).all(axis=1), mask.array[tuple(clipped.T)], outside)
