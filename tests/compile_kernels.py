"""Compile every kernel that the public functions can launch, and print what the binaries hold.

It is a script because Triton cannot compile in a process that interprets. Nothing is run.

    python tests/compile_kernels.py 90 [METRIC ...]
"""

import contextlib
import json
import re
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import triton

from gpubound.backends.cupy_backend import CupyBackend


def find_loops(listing):
    """Return the instructions of each innermost loop, and all those that are in any loop."""
    labels, instructions, loop_ranges = {}, [], []
    for line in listing.splitlines():
        if label := re.match(r"(\.L_x_\d+):", line):
            labels[label[1]] = len(instructions)
        elif match := re.match(r"\s+/\*\w+\*/\s+(?:@\S+ )?([\w.]+)(.*)", line):
            instructions.append(match[1])
            target = re.search(r"\.L_x_\d+", match[2])
            if match[1].startswith("BRA") and target and target[0] in labels:
                loop_ranges.append((labels[target[0]], len(instructions)))
    innermost = [
        instructions[start:stop]
        for start, stop in loop_ranges
        if not any(start <= a and b <= stop and (a, b) != (start, stop) for a, b in loop_ranges)
    ]
    return innermost, {opcode for start, stop in loop_ranges for opcode in instructions[start:stop]}


def capture_cupy_launch(compiled, arguments):
    """Return the launch arguments that CuPy receives, with its module loader mocked."""
    with mock.patch("cupy.RawModule") as module:
        CupyBackend.load_kernel(None, compiled)(7, arguments)
    (grid, block, values), keywords = module.return_value.get_function.return_value.call_args
    return SimpleNamespace(
        path=module.call_args.kwargs["path"],
        name=module.return_value.get_function.call_args.args[0],
        grid=grid,
        block=block,
        values=values,
        shared=keywords["shared_mem"],
    )


def describe_binary(compiled, arguments):
    launch, tools = capture_cupy_launch(compiled, arguments), triton.knobs.nvidia
    command = [tools.nvdisasm.path, "-c", launch.path]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    elf = subprocess.check_output([tools.cuobjdump.path, "-elf", launch.path], text=True)
    innermost, repeated = find_loops(listing)
    return {
        "triton": triton.__version__,
        "name": launch.name,
        "is_in_binary": f".text.{launch.name}" in listing,
        "constants": [getattr(c, "__name__", c) for c in compiled.src.constants.values()],
        "loops": [loop for loop in innermost if any("LDG" in opcode for opcode in loop)],
        "repeated": sorted(repeated),
        "ptx_has": sorted({*re.findall(r"\b(?:atom|red|mma|wgmma)\.\S+", compiled.asm["ptx"])}),
        "first_type": next(iter(compiled.src.signature.values())),
        "expected_sizes": [int(size, 16) for size in re.findall(r"Ordinal.*Size\s*: 0x(\w+)", elf)],
        "actual_sizes": [v.itemsize if isinstance(v, np.generic) else 8 for v in launch.values],
        "expected_threads": int(re.search(r"\.reqntid (\d+)", compiled.asm["ptx"])[1]),
        "actual_threads": launch.block[0],
        "shared": launch.shared,
        "scratch": compiled.metadata.global_scratch_size + compiled.metadata.profile_scratch_size,
    }


def compile_all(capability, *names):
    import gpubound as gb
    from gpubound.backends.torch_backend import TorchBackend
    from gpubound.metrics.table import METRICS
    from gpubound.reductions.bounds import plan, points, profile
    from gpubound.reductions.implementations import triton as gpu
    from gpubound.validation.preparation import request

    launches = {}
    request.get_kernels_unavailable_reason = lambda backend: None
    TorchBackend.capability = capability
    TorchBackend.load_kernel = lambda _, compiled: (
        lambda programs, arguments: launches.setdefault(compiled, arguments)
    )
    points.resolve_unconverged = lambda _, bounds, __: bounds
    gpu.should_use_centroids = gpu.should_use_sorting = lambda *_: False
    profile.MAX_EXACT_POINTS = 2
    plan.Plan.solve_bounds = mock.Mock(side_effect=StopIteration)  # the blocks hold no values
    rng, labels = np.random.default_rng(0), np.arange(80) % 2
    # Few features; many, which suit a product; and many in two tight clusters, which do not.
    shapes = [
        rng.random((80, 3)),
        rng.random((80, 70)),
        rng.random((80, 70)) + 1e3 * labels[:, None],
    ]
    shapes.append(rng.random((80, 5000)))
    # Metrics that learn a transform use the Euclidean kernels, unless they have other reductions.
    distinct_metrics = [
        entry for entry in METRICS if entry.reductions and not (entry.fit and entry.is_quadratic)
    ]
    metrics = [{"metric": entry.name} for entry in distinct_metrics]
    metrics += [{"metric": "minkowski", "p": 3}, {"metric": "minkowski", "p": 1.5}]
    metrics += [{"metric": "gower", "is_weighted": True}]
    for metric in [{"metric": name} for name in names] or metrics:
        for X in (array.astype(dtype) for array in shapes for dtype in ("float32", "float64")):
            options = metric | {"backend": "torch", "device": "cpu", "tuned": True}
            if options.pop("is_weighted", False):
                options["w"] = np.ones(X.shape[1])
            with contextlib.suppress(StopIteration):
                gb.evaluate(X, labels, **options)
            gb.upper_bound_samples(X, **options)
            for gpu._MAX_PADDING_RATIO in (0, np.inf):  # one way, and both ways
                gb.silhouette_score(X, labels, **options)
    return [describe_binary(*launch) for launch in launches.items()]


def compile_without_torch(capability):
    sys.modules["torch"] = None
    from gpubound.kernels.triton import differences, products, smoke_test, summaries  # noqa: F401

    return [
        describe_binary(
            smoke_test._add_scalar.compile(("*i64", "i64"), {}, capability), (object(), 1)
        )
    ]


if __name__ == "__main__":
    capability, rest = int(sys.argv[1]), sys.argv[2:]
    is_bare = rest == ["--without-torch"]
    print(
        json.dumps(compile_without_torch(capability) if is_bare else compile_all(capability, *rest))
    )
