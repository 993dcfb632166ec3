"""The scoring kernel of `TreeEnsemble`, which has already checked every index."""

from __future__ import annotations

import numpy as np

from ..features.jit import compile_kernel
from ..features.threads import run_in_threads
from ..volume import Array

_BLOCK_ROWS = 128  # rows that descend a tree together
_CHUNK_ROWS = 32 * _BLOCK_ROWS


def sum_leaves(table: Array, *trees: Array) -> Array:
    """Sum each row's leaf values. `trees` are the roots, child, feature, threshold and value."""
    totals = np.zeros(len(table))

    def traverse_chunk(start: int, stop: int) -> None:
        _traverse_trees(
            table[start:stop], *trees, np.empty(_BLOCK_ROWS, np.uint32), totals[start:stop]
        )

    run_in_threads(traverse_chunk, len(table), chunk_size=_CHUNK_ROWS)
    return totals


@compile_kernel
def _traverse_trees(
    table: Array,
    roots: Array,
    child: Array,
    feature: Array,
    threshold: Array,
    value: Array,
    nodes: Array,
    totals: Array,
) -> None:
    # A block of rows takes each step together, with no branch: their loads overlap, and nothing
    # is mispredicted. Unsigned indices spare numba's test for negative ones.
    for first in range(0, len(table), _BLOCK_ROWS):
        block, sums = table[first:], totals[first:]
        count = min(_BLOCK_ROWS, len(block))
        for root in roots:
            for row in range(count):
                nodes[row] = root
            moved = True
            while moved:
                moved = False
                for row in range(count):
                    node = nodes[row]
                    next_node = child[node] + np.uint32(block[row, feature[node]] > threshold[node])
                    moved |= next_node != node
                    nodes[row] = next_node
            for row in range(count):
                sums[row] += value[nodes[row]]
