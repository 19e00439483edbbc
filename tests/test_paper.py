"""Tables 2 and 4 of Sträng and Dinh, arXiv:2509.08625."""

import json

import numpy as np
import pytest
from sklearn.datasets import load_wine, make_blobs
from sklearn.preprocessing import scale
from support import get_data_path

import gpubound as gb


def approx_printed(value):
    return pytest.approx(value, abs=5e-4)


@pytest.mark.parametrize(
    ("n", "d", "centres", "spread", "score", "bound"),
    [
        (400, 64, 5, 6, 0.249, 0.376),
        (400, 64, 2, 2, 0.673, 0.673),
        (400, 128, 7, 3, 0.522, 0.566),
        (1000, 300, 5, 2, 0.668, 0.678),
    ],
)
def test_table_2(backend_config, n, d, centres, spread, score, bound):
    X, labels = make_blobs(n, d, centers=centres, cluster_std=spread, random_state=0)
    assert backend_config.call(gb.silhouette_score, X, labels) == approx_printed(score)
    assert backend_config.call(gb.upper_bound, X) == approx_printed(bound)


@pytest.mark.parametrize(
    ("d", "spread", "score", "bound"), [(32, 2, 0.626, 0.774), (1024, 4, 0.417, 0.454)]
)
def test_table_2_at_ten_thousand_points(d, spread, score, bound):
    X, labels = make_blobs(10_000, d, centers=20, cluster_std=spread, random_state=0)
    X = X.astype(np.float32)  # half the time, and the paper prints three decimals
    assert gb.silhouette_score(X, labels) == approx_printed(score)
    assert gb.upper_bound(X) == approx_printed(bound)


def test_wine_from_scikit_learn(backend_config):
    X = scale(load_wine().data)
    assert backend_config.call(gb.upper_bound, X, metric="manhattan") == approx_printed(0.649)
    assert backend_config.call(gb.upper_bound, X, 53, metric="manhattan") == approx_printed(0.450)


@pytest.mark.parametrize(
    "name", ["ceramic", "customers", "dermatology", "heart_statlog", "optdigits", "wdbc", "wine"]
)
def test_table_4(request, backend_config, name):
    entry = json.loads(get_data_path(request, "table4/expected.json").read_text())[name]
    table = np.loadtxt(
        get_data_path(request, f"table4/{name}.csv"), delimiter=",", skiprows=1, dtype=str
    )
    X, labels = table[:, :-2].astype(float), table[:, -1]
    paper, computed = entry["paper"], entry["computed"]

    def call_on_dataset(function, *args, **options):
        return backend_config.call(function, X, *args, metric=entry["metric"], **options)

    actual = {
        "asw": call_on_dataset(gb.silhouette_score, labels),
        "macro_silhouette": call_on_dataset(gb.silhouette_score, labels, average="macro"),
        "ub": call_on_dataset(gb.upper_bound),
        "ub_m": call_on_dataset(gb.upper_bound, computed["min_cluster_size"]),
        "ub_m_at_paper_m": call_on_dataset(gb.upper_bound, paper["min_cluster_size"]),
    }
    assert actual == pytest.approx({key: computed[key] for key in actual}, rel=0, abs=1e-12)
    assert actual["ub"] == approx_printed(paper["ub"])
    assert actual["ub_m_at_paper_m"] == approx_printed(paper["ub_m"])
