"""Time every backend that works here, by stage and end to end, beside the reference libraries."""

import argparse
import functools
import itertools
import json
import math
import os
import platform
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from comparison_plot import END_TO_END_JOBS, plot_records
from implementations import list_implementations
from scipy.spatial.distance import cdist

from gpubound.cli import diagnosis

CLUSTERS, CHECKED_ROWS = 10, 8
STAGES = ("set-up", "distances", *END_TO_END_JOBS)
HEADING = f"{'n':>9} {'d':>4} {'metric':10}{'type':8}"
TOLERANCES = {"float32": 1e-5, "float64": 1e-10}
REFERENCE_TOLERANCE = 1e-2  # only to show that a reference library does the same job


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--n",
        type=int,
        nargs="+",
        default=[2500, 5000, 10_000],
        help="the plotted sizes, which every implementation runs at the first d, metric and dtype",
    )
    parser.add_argument(
        "--large-n",
        type=int,
        nargs="*",
        default=[20_000, 80_000, 320_000, 10**6],
        help="more sizes, for the implementations that are fast enough",
    )
    parser.add_argument("--d", type=int, nargs="+", default=[32, 384])
    parser.add_argument("--metric", nargs="+", default=["euclidean", "manhattan"])
    parser.add_argument("--dtype", nargs="+", default=list(TOLERANCES), choices=TOLERANCES)
    parser.add_argument(
        "--call-seconds", type=float, default=6, help="skip longer calls, unless they are plotted"
    )
    parser.add_argument("--total-seconds", type=float, default=900, help="then stop and report")
    parser.add_argument("--keep-caches", action="store_true", help="reuse compiled kernels")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    return parser.parse_args()


def make_case(n, d, metric, dtype):
    """Return the points, the labels, and each job's expected values for the first rows."""
    rng = np.random.default_rng(0)
    labels = rng.integers(CLUSTERS, size=n)
    X = rng.standard_normal((n, d), dtype) + rng.normal(size=(CLUSTERS, d)).astype(dtype)[labels]
    expected = {"bound": [], "silhouette": []}
    for i, row in enumerate(cdist(X[:CHECKED_ROWS], X, metric.replace("manhattan", "cityblock"))):
        others, groups = np.delete(row, i), np.delete(labels, i)
        means = np.bincount(groups, others) / np.bincount(groups)
        a, b = means[labels[i]], np.delete(means, labels[i]).min()
        expected["silhouette"].append((b - a) / max(a, b))
        ordered, counts = np.sort(others), np.arange(1, n - 1)
        outer_means = (np.cumsum(ordered[::-1])[:-1] / counts)[::-1]
        expected["bound"].append(1 - (np.cumsum(ordered)[:-1] / counts / outer_means).min())
    return X, labels, expected | {"evaluate": [expected["silhouette"], expected["bound"]]}


def time_job(implementation, job, job_arguments, expected, tolerance, forecast):
    """Return the seconds of the first call, whose result is checked, and of the best later one."""

    def time_call():
        implementation.synchronize()
        start = time.perf_counter()
        result = implementation.jobs[job](*job_arguments)
        implementation.synchronize()
        return time.perf_counter() - start, result

    cold, result = time_call()
    if job in expected:
        actual = implementation.get_first_rows(job, result, CHECKED_ROWS)
        if not (error := np.abs(actual - expected[job]).max()) <= tolerance:
            raise ValueError(f"absolute error of {error:.2g}")
    # A long call that matches its forecast has compiled nothing, and is not worth repeating.
    warm = [cold] if 1 < cold < 1.5 * forecast else []
    while len(warm) < 5 and sum(warm) < 0.3:
        warm.append(time_call()[0])
    return {"cold": round(cold, 5), "warm": round(min(warm), 5)}


def iterate_cases(arguments):
    """Yield the plotted kind at all sizes, then all other kinds in order of increasing size."""
    plotted, *others = itertools.product(arguments.d, arguments.metric, arguments.dtype)
    larger = sorted(set(arguments.large_n) - set(arguments.n))
    yield from ((n, plotted, True) for n in sorted(arguments.n))
    yield from ((n, plotted, False) for n in larger)
    yield from ((n, kind, False) for n in sorted(arguments.n + larger) for kind in others)


class Comparison:
    """Times each implementation on each case. Skips a job that has failed or would be too slow."""

    def __init__(self, total_seconds):
        self.implementations, self.failures, self._seconds_per_pair = list_implementations(), {}, {}
        self._deadline = time.monotonic() + total_seconds

    def iterate_records(self, n, kind, call_seconds):
        (d, metric, dtype), case = kind, functools.cache(lambda: make_case(n, *kind))
        for implementation in self.implementations:
            if time.monotonic() > self._deadline:
                raise TimeoutError(f"--total-seconds exceeded at n = {n:,}.")
            if times := dict(self._time_jobs(implementation, n, kind, case, call_seconds)):
                device_type = "GPU" if implementation.backend.on_gpu else "CPU"
                yield dict(
                    n=n,
                    d=d,
                    metric=metric,
                    dtype=dtype,
                    name=implementation.name,
                    on=device_type,
                    **times,
                )

    def _time_jobs(self, implementation, n, kind, case, call_seconds):
        _, metric, dtype = kind
        tolerance = TOLERANCES[dtype] if implementation.is_gpubound else REFERENCE_TOLERANCE
        for job in implementation.jobs:
            key = implementation.name, job, kind
            # Set-up is quick at any size, and of no use alone.
            forecast_key = (implementation.name, "silhouette", kind) if job == "set-up" else key
            forecast = self._seconds_per_pair.get(forecast_key, 0) * n * n
            if key in self.failures or forecast > call_seconds:
                continue
            X, labels, expected = case()
            try:
                job_arguments = implementation.backend.from_host(X), labels, metric
                times = time_job(implementation, job, job_arguments, expected, tolerance, forecast)
            except Exception as error:
                self.failures[key] = (
                    f"{implementation.name} failed the {job} of {n} {kind}: {error!r}"
                )
                print(self.failures[key], flush=True)
                continue
            # A short call is mostly overhead, and says little about a long one.
            self._seconds_per_pair[key] = (
                times["warm"] / n**2 * (0.25 if times["warm"] < 0.02 else 1)
            )
            yield job, times


def format_case(record):
    return f"{record['n']:>9,} {record['d']:>4} {record['metric']:10}{record['dtype']:8}"


def print_stages(record):
    cells = [
        f"{record[job]['warm']:9.4f} ({record[job]['cold']:6.2f})" if job in record else " " * 18
        for job in STAGES
    ]
    print(f"{format_case(record)}{record['name']:23}{''.join(cells)}", flush=True)


def print_cpu_against_gpu(records):
    print(f"\n{HEADING}{'job':11}{'best on the CPU':36}{'best on a GPU':36}speed-up")
    for case, group in itertools.groupby(records, format_case):
        rows = list(group)
        for job in END_TO_END_JOBS:
            best = [
                min(
                    (
                        (row[job]["warm"], row["name"])
                        for row in rows
                        if row["on"] == on and job in row
                    ),
                    default=None,
                )
                for on in ("CPU", "GPU")
            ]
            cells = "".join(
                f"{f'{entry[0]:.4f} s, {entry[1]}' if entry else '-':36}" for entry in best
            )
            speed_up = f"{best[0][0] / best[1][0]:.1f}x" if all(best) else "-"
            if any(best):
                print(f"{case}{job:11}{cells}{speed_up}")


def get_hardware_name():
    details = Path("/proc/cpuinfo")
    text = details.read_text() if details.exists() else ""
    model, family = (
        re.search(rf"{implementations}\s*: (.*)", text)
        for implementations in ("model name", "cpu family")
    )
    processor = f"{model[1]} family {family[1]}" if model and family else platform.processor()
    return ", ".join(
        [*list(diagnosis.list_gpus().values())[:1], processor, f"{os.cpu_count()} cores"]
    )


def save_records(records, header, path):
    """Write one record per line. The file is replaced atomically, so a kill cannot truncate it."""
    rows, temporary_path = ",\n".join(map(json.dumps, records)), path.with_suffix(".part")
    temporary_path.write_text(f'{json.dumps(header)[:-1]}, "records": [\n{rows}\n]}}\n')
    temporary_path.replace(path)


def main(arguments):
    hardware, comparison = get_hardware_name(), Comparison(arguments.total_seconds)
    header = {"hardware": hardware, "versions": diagnosis.get_versions()}
    header["kept_caches"] = arguments.keep_caches
    arguments.out.mkdir(parents=True, exist_ok=True)
    stem = arguments.out / re.sub(r"\W+", "-", hardware.lower()).strip("-")
    print(f"{hardware}\nSeconds, warm (and cold: a kernel's first call compiles or loads it).")
    print("Each stage includes the set-up, and the bound includes the distances.\n")
    print(HEADING + " " * 22 + "".join(f"{job:>10}{'':8}" for job in STAGES))

    records = []
    try:
        for n, kind, is_plotted in iterate_cases(arguments):
            for record in comparison.iterate_records(
                n, kind, math.inf if is_plotted else arguments.call_seconds
            ):
                records.append(record)
                save_records(records, header, stem.with_suffix(".json"))
                print_stages(record)
            if (
                is_plotted and records
            ):  # only once a size is complete, so that no curve is truncated
                plot_records(records, hardware, stem.with_suffix(".png"))
    except (KeyboardInterrupt, TimeoutError) as reason:
        print(reason)
    print_cpu_against_gpu(records)
    print(f"\nThe results are in {stem}.*")
    if comparison.failures:
        sys.exit("\n".join(comparison.failures.values()))


if __name__ == "__main__":
    parsed_arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as cache_directory:
        if not parsed_arguments.keep_caches:  # so that a kernel's first call compiles it
            os.environ.update(
                NUMBA_CACHE_DIR=cache_directory,
                TRITON_CACHE_DIR=cache_directory,
                CUPY_CACHE_DIR=cache_directory,
            )
        main(parsed_arguments)
