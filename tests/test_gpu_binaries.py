"""What the compiled Triton kernels hold, and how they would be launched. No GPU is needed."""

import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

triton = pytest.importorskip("triton")
pytest.importorskip("cupy")

# Naming the capabilities also compiles every metric, which takes a minute for each.
CAPABILITIES = tuple(map(int, os.environ.get("CAPABILITIES", "90").split()))
METRICS = () if "CAPABILITIES" in os.environ else ("euclidean", "cosine")
PAIR_KERNELS = {
    "_fill_distances",
    "_sum_distances",
    "_finish_products",
    "_transpose_tiles",
    "_sum_rows",
}
ROW_KERNELS = {"_search_rows", "_summarize_rows"}
CLUSTER_KERNELS = {"_add_segments", "_find_means"}


def start_compiler(*arguments):
    script = Path(__file__).with_name("compile_kernels.py")
    environment = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, script, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)


def read_results(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return json.loads(output)


@functools.cache
def compile_binaries():
    processes = [start_compiler(capability, *METRICS) for capability in CAPABILITIES]
    return dict(zip(CAPABILITIES, map(read_results, processes), strict=True))


def assert_launchable(binary):
    assert binary["triton"] == triton.__version__
    assert binary["is_in_binary"]
    assert binary["actual_sizes"] == binary["expected_sizes"]
    assert binary["actual_threads"] == binary["expected_threads"]
    assert binary["shared"] <= 48 * 1024  # more requires an opt-in
    assert binary["scratch"] == 0


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_every_kernel_compiles_and_cupy_would_launch_it_as_it_expects(capability):
    binaries = compile_binaries()[capability]
    assert {binary["name"] for binary in binaries} == PAIR_KERNELS | ROW_KERNELS | CLUSTER_KERNELS
    for binary in binaries:
        assert_launchable(binary)


def select_binaries(names):
    return [
        binary
        for binaries in compile_binaries().values()
        for binary in binaries
        if binary["name"] in names
    ]


def match_opcodes(instructions, pattern):
    return {opcode for opcode in instructions if re.match(pattern, opcode)}


def test_atomics_add_only_integers_and_no_tensor_core_rounds():
    for binary in select_binaries(PAIR_KERNELS | ROW_KERNELS | CLUSTER_KERNELS):
        assert all(opcode.endswith(".add.u64") for opcode in binary["ptx_has"])


def test_hot_loops_neither_spill_nor_wait_at_a_barrier():
    for binary in select_binaries(
        (PAIR_KERNELS | ROW_KERNELS | CLUSTER_KERNELS) - {"_transpose_tiles"}
    ):
        description = binary["name"], binary["constants"]
        assert binary["loops"]
        assert not any(match_opcodes(loop, "LDL|STL") for loop in binary["loops"]), description
        assert not any(match_opcodes(loop, "BAR") for loop in binary["loops"]), description


def test_float32_kernels_use_no_float64_arithmetic():
    for binary in select_binaries(PAIR_KERNELS | ROW_KERNELS):
        loops = binary["loops"] if binary["name"] in ROW_KERNELS else [binary["repeated"]]
        uses_float64 = any(match_opcodes(loop, r"D(ADD|MUL|FMA|SETP)|.*F64") for loop in loops)
        if binary["name"] != "_transpose_tiles":
            assert uses_float64 == (binary["first_type"] == "*fp64"), binary["name"]


def test_coordinates_are_loaded_as_vectors():
    for binary in select_binaries({"_fill_distances", "_sum_distances"}):
        for loop in binary["loops"]:
            assert match_opcodes(loop, "LDG") == match_opcodes(loop, r"LDG.*\.128"), binary[
                "constants"
            ]


def test_a_cupy_user_needs_no_torch():
    (binary,) = read_results(start_compiler(90, "--without-torch"))
    assert_launchable(binary)
