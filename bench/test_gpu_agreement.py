"""`evaluate` in float32 on a GPU's kernels, against NumPy in float64. It skips without a GPU."""

import functools

import numpy as np
import pytest
from sklearn.datasets import load_digits
from timing import make_uneven_clusters

import gpubound as gb

EXACT_COLUMNS, EXACT_TOLERANCE = ["s", "bound"], 1e-5


def load_mirrored_digits():
    """Return the digits and their mirror images, which together exceed the summary threshold."""
    digits = load_digits()
    images = np.concatenate([digits.images, digits.images[:, :, ::-1]])
    return images.reshape(len(images), -1).astype("float32"), np.tile(digits.target, 2)


DATA = {"digits": load_mirrored_digits, "blobs": lambda: make_uneven_clusters(30_000)}


@functools.cache
def make_case(name, max_points):
    X, labels = (array[:max_points] for array in DATA[name]())
    return (
        X,
        labels,
        gb.evaluate(X.astype("float64"), labels, search=False, device="cpu", progress=False),
    )


@pytest.mark.parametrize("name", DATA)
def test_evaluate_matches_numpy(placement, check_target, name):
    X, labels, expected = make_case(name, placement.limit_size(30_000))
    actual = placement.call_function(gb.evaluate, placement.to_device(X), labels, search=False)
    assert actual.run.device.startswith("cuda" if placement.on_gpu else "cpu")
    np.testing.assert_allclose(
        actual.points[EXACT_COLUMNS], expected.points[EXACT_COLUMNS], rtol=0, atol=EXACT_TOLERANCE
    )
    # Rounding moves a few distances to the next bin, and the Lagrange multipliers change too.
    error = np.max([abs(actual.bounds[key] - bound) for key, bound in expected.bounds.items()])
    check_target(
        1e6 * error, "e-6", maximum=50, detail=actual.run.format_description(), required=True
    )
