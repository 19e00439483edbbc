"""Install gpubound as a user would, outside the checkout, and run the library and each command.

python tests/check_install.py wheel
python tests/check_install.py git     the last commit, by its URL
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LIBRARY = """
import importlib.resources, importlib.util, gpubound as gb
assert importlib.resources.files(gb).joinpath("py.typed").is_file()
assert not [name for name in ("torch", "cupy", "matplotlib") if importlib.util.find_spec(name)]
print(gb.evaluate([[0], [1], [10], [11]], [0, 0, 1, 1]).to_json())
"""


def install_package(kind, directory):
    venv.create(directory / "venv", symlinks=True)
    pip, source = [sys.executable, "-m", "pip", "--quiet"], f"git+{ROOT.as_uri()}"
    if kind == "wheel":
        subprocess.check_call([*pip, "wheel", "--no-deps", "--wheel-dir", directory, ROOT])
        (source,) = directory.glob("*.whl")
    subprocess.check_call([*pip, "--python", directory / "venv/bin/python", "install", source])


def check_commands(directory):
    def run_program(program, *arguments):
        command = [*unprivileged, directory / "venv/bin" / program, *arguments]
        return subprocess.run(
            command, cwd=directory, env=environment, capture_output=True, text=True
        )

    def read_json(*command):
        result = run_program(*command)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    # Nothing may be written: neither the installation nor HOME. Root drops CAP_DAC_OVERRIDE.
    environment = {"HOME": "/dev/null"}
    unprivileged = [shutil.which("setpriv"), "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    assert run_program("python", "-c", "open('venv/new', 'w')").returncode

    common = ("points.csv", "--json")
    scores = [
        read_json("python", "-c", LIBRARY)["asw"],
        read_json("gpubound", "bound", *common, "--tuned")["upper_bound"],
        read_json("gpubound", "evaluate", *common, "--labels", "kind")["asw"],
        read_json("gpubound", "sweep", *common, "--labels", "kind")["reports"][0]["asw"],
    ]
    assert all(abs(value - (19 / 21 + 17 / 19) / 2) < 1e-9 for value in scores), scores
    assert read_json("gpubound", "doctor", "--json")["paths"]
    assert (
        "pip install scikit-learn" in run_program("gpubound", "sweep", *common, "--k", "2").stderr
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        install_package(sys.argv[1], Path(name))
        Path(name, "points.csv").write_text("x,kind\n0,a\n1,a\n10,b\n11,b\n")
        subprocess.check_call(["chmod", "-R", "a-w", name])
        check_commands(Path(name))
    print(f"The {sys.argv[1]} install works.")
