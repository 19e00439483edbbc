"""An environment with only what a stock GPU machine has, made of links into this one."""

import importlib.metadata
import sysconfig
import venv
from pathlib import Path

from packaging.requirements import Requirement

# Their requirements are included. An allowlist also hides any dependency that is added later.
STOCK_PACKAGES = (
    "charset-normalizer click cupy-cuda12x cupy-cuda13x matplotlib narwhals networkx numba numpy "
    "pandas psutil pyarrow pytest pytest-xdist scikit-learn scipy threadpoolctl torch tqdm triton"
)


def list_distributions(names):
    distributions, pending_names = {}, list(names)
    while pending_names:
        try:
            package = importlib.metadata.distribution(pending_names.pop())
        except importlib.metadata.PackageNotFoundError:
            continue
        if package.name not in distributions:
            distributions[package.name] = package
            requirements = map(Requirement, package.requires or ())
            pending_names += [
                entry.name for entry in requirements if not entry.marker or entry.marker.evaluate()
            ]
    return distributions.values()


def create_environment(directory):
    """Create the environment in ``directory``, and return its interpreter."""
    venv.create(directory, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(directory)}))
    entries = {
        top: package.locate_file(top)
        for package in list_distributions(STOCK_PACKAGES.split())
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}
    }
    for name, original in entries.items():
        (site / name).symlink_to(original)
    return directory / "bin" / "python"
