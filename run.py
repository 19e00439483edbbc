"""Set up a private environment in .venv-3.N, then run one of the project's jobs in it.

python run.py demo        the bound of the Wine data
python run.py test        the tests; further arguments, such as --every-case, go to pytest
python run.py old-triton  the tests of the GPU kernels, on the oldest Triton that is supported
python run.py gpu-script  bench/gpu.sh, small and on the CPU, with a stock GPU machine's packages
python run.py oldest      the tests, on the oldest Python and libraries that pyproject.toml allows
python run.py install     a clean install, from a "wheel" or by "git"
python run.py lint        ruff, mypy, the import rules and hadolint
python run.py bench       speed and memory, beside their targets; further arguments go to pytest
python run.py paper       the tables of the paper; for Table 4, name the directory with its data
python run.py compare     every backend against reference libraries; --help lists the arguments
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
# One for each Python version, so that a change of interpreter never meets a stale environment.
ENVIRONMENT = ROOT / f".venv-{sys.version_info.major}.{sys.version_info.minor}"
BIN_DIRECTORY = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
WINE = "build/wine.csv"
OLD_TRITON_DIRECTORY, OLDEST_ENVIRONMENT = "build/old", "build/oldest"
PYTEST = "pytest --numprocesses 2 --dist worksteal"

# Each job's dependency groups in pyproject.toml, and its commands.
JOBS = {
    "demo": (
        ["demo"],
        [
            f"python examples/export_wine.py {WINE}",
            f"gpubound evaluate {WINE} --labels cultivar --scale",
        ],
    ),
    "test": (["test"], [PYTEST]),
    "old-triton": (
        ["test"],
        [
            "python -m pip install --quiet --upgrade --no-deps "
            f"--target {OLD_TRITON_DIRECTORY} triton==3.6.0",
            # A file stays in one process here, so that the binaries are compiled only once.
            f"{PYTEST} --dist loadfile --every-case -o pythonpath={OLD_TRITON_DIRECTORY} "
            "tests/test_gpu_kernels.py tests/test_gpu_binaries.py",
        ],
    ),
    "gpu-script": (["test"], ["python bench/check_gpu_script.py"]),
    "lint": (
        ["test", "lint"],
        ["ruff check", "ruff format --check", "mypy", "lint-imports", "hadolint docker/Dockerfile"],
    ),
    "install": ([], ["python tests/check_install.py"]),
    "oldest": (
        ["lint"],
        [
            f"uv venv --quiet --clear --python 3.12 {OLDEST_ENVIRONMENT}",
            f"uv pip install -p {OLDEST_ENVIRONMENT} --resolution lowest-direct "
            "-e .[all,torch] --group tools",
            f"uv run --no-project --python {OLDEST_ENVIRONMENT} python -m {PYTEST}",
        ],
    ),
    "bench": (["bench"], ["pytest bench"]),
    "paper": (["bench"], ["python bench/paper.py"]),
    "compare": (["bench"], ["python bench/compare.py"]),
}


def run_command(command: str, *arguments: str) -> None:
    program, *command_arguments = command.split()
    if status := subprocess.call(
        [BIN_DIRECTORY / program, *command_arguments, *arguments], cwd=ROOT
    ):
        sys.exit(status)


def main() -> None:
    if sys.version_info < (3, 12):  # noqa: UP036 - this script runs before pip checks the version
        sys.exit("gpubound needs Python 3.12 or newer")
    if len(sys.argv) < 2 or sys.argv[1] not in JOBS:
        sys.exit(__doc__)
    groups, commands = JOBS[sys.argv[1]]
    print(f"Installing what is needed into {ENVIRONMENT} ...", flush=True)
    if not (any(BIN_DIRECTORY.glob("pip*")) and shutil.which("python", path=BIN_DIRECTORY)):
        venv.create(ENVIRONMENT, clear=True, with_pip=True, symlinks=os.name != "nt")
    run_command("python -m pip install --quiet pip>=25.1")  # the first to read dependency groups
    package = "." if sys.argv[1] == "demo" else ".[all]"
    # Compiling all of Torch to bytecode would take longer than installing it.
    install = f"python -m pip install --quiet --no-compile --editable {package}"
    run_command(install, *(f"--group={group}" for group in groups))
    for command in commands[:-1]:
        run_command(command)
    run_command(commands[-1], *sys.argv[2:])


if __name__ == "__main__":
    main()
