"""The rounding tolerances that all implementations share."""

# |x|² + |y|² - 2x·y is recomputed from differences where it is below this fraction of |x|² + |y|².
# The key is the type of the product, then the type of the distances.
CANCELLATION_THRESHOLDS = {
    ("float32", "float32"): 2.0**-2,
    ("float64", "float32"): 2.0**-24,
    ("float64", "float64"): 2.0**-8,
}

# Kernels sum this many coordinates before adding to the total, which bounds the rounding error.
COORDINATES_PER_PARTIAL_SUM = 64

# The maximum relative error that the search assumes for one of its sums.
SUM_ERROR = {"float32": 2.0**-18, "float64": 2.0**-40}

# Quotients are lowered by this fraction, so that rounding does not put a bound under a silhouette
# that attains it.
ROUNDING_MARGIN = {"float32": 3e-7, "float64": 1e-13}
