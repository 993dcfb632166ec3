from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import mutual_info_score, normalized_mutual_info_score

from prostate_cad.learning.information import (
    compute_mutual_information,
    discretise_by_mdl,
    discretise_by_quantile,
    find_mdl_cuts,
)
from prostate_cad.learning.selection import rank_by_mrmr, select_by_cfs, select_stepwise


def create_dataset(seed=0, rows=1000):
    """Columns 1 and 4 make the class; 2 copies 1; 3 is constant; 0 and 5 are noise."""
    values = np.random.default_rng(seed).normal(size=(rows, 7))
    labels = 1.3 * values[:, 1] + values[:, 4] + 0.3 * values[:, 6] > 0
    values[:, 2], values[:, 3] = 3 * values[:, 1] + 1, 0.1
    return values[:, :6], labels


@given(st.integers(0, 1000))
def test_mutual_information_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    states, other = rng.integers(0, 4, (3, 50)), rng.integers(0, 3, 50)
    expected = [mutual_info_score(row, other) / np.log(2) for row in states]
    np.testing.assert_allclose(compute_mutual_information(states, other), expected, atol=1e-12)


def test_mdl_cuts_where_the_class_changes_and_nowhere_else():
    column = np.arange(300.0)
    assert find_mdl_cuts(column, (column >= 100) & (column < 220)).tolist() == [99.5, 219.5]
    assert not find_mdl_cuts(column, np.random.default_rng(0).random(300) < 0.5).size


def test_cfs_keeps_one_of_each_informative_feature():
    assert select_by_cfs(*create_dataset()) == [1, 4]


@pytest.mark.parametrize("seed", range(3))
def test_cfs_finds_the_subset_of_highest_merit(seed):
    rng = np.random.default_rng(seed)
    labels = rng.random(400) < 0.5
    values = (rng.normal(size=(400, 6)) + labels[:, None]) @ (np.eye(6) + rng.random((6, 6)))
    states = [*discretise_by_mdl(values, labels), labels]
    r = np.array([[normalized_mutual_info_score(a, b) for a in states] for b in states])
    subsets = [list(subset) for k in range(1, 7) for subset in combinations(range(6), k)]
    best = max(subsets, key=lambda s: r[-1, s].sum() / np.sqrt(r[np.ix_(s, s)].sum()))
    assert sorted(select_by_cfs(values, labels)) == best


def test_cfs_is_never_empty():
    values, labels = create_dataset()
    assert select_by_cfs(values[:, [3, 0]], labels) == [1]


def test_mrmr_follows_its_definition():
    values, labels = create_dataset()
    order, states = rank_by_mrmr(values, labels, 10), discretise_by_quantile(values, 3)
    assert order[:2] == [1, 4] and order[-1] == 3
    for position in range(1, 5):
        merits = [
            mutual_info_score(states[column], labels)
            - np.mean(
                [
                    mutual_info_score(states[column], states[selected])
                    for selected in order[:position]
                ]
            )
            for column in order[position:5]
        ]
        assert merits[0] == pytest.approx(max(merits))


def test_stepwise_enters_a_feature_at_the_p_value_of_its_correlation():
    values, labels = create_dataset(rows=30)
    p_value = stats.pearsonr(values[:, 0], labels.astype(float)).pvalue
    assert select_stepwise(values[:, :1], labels, p_value * 1.001) == [0]
    assert select_stepwise(values[:, :1], labels, p_value * 0.999) == []


def test_stepwise_drops_a_feature_that_later_ones_explain():
    values, labels = create_dataset()
    proxy = 1.3 * values[:, 1] + values[:, 4] + 0.6 * values[:, 0]
    values = np.column_stack([proxy, values[:, [1, 3, 4]]])
    assert select_stepwise(values, labels, max_features=1) == [0]
    assert sorted(select_stepwise(values, labels)) == [1, 3]


@given(st.integers(0, 1000), st.integers(2, 12))
def test_stepwise_handles_more_features_than_rows(seed, rows):
    values = np.random.default_rng(seed).normal(size=(rows, 100))
    values = np.column_stack([np.ones(rows), values, values])
    chosen = select_stepwise(values, np.arange(rows) % 2 == 0, 0.1)
    assert 0 not in chosen and len({(c - 1) % 100 for c in chosen}) == len(chosen) <= rows - 2
