"""Unpack wheels into a directory on PYTHONPATH, for a machine with no network."""

import argparse
import importlib
import importlib.util
import sys
import zipfile
from pathlib import Path

REQUIRED_MODULES = ("array_api_compat", "natsort", "tabulate")


def unpack_wheels(wheels, site):
    for wheel in sorted(wheels.glob("*.whl")):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
        print(f"Unpacked {wheel.name}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", type=Path, help="a directory of wheels, which need not exist")
    parser.add_argument("site", type=Path, help="the output directory")
    arguments = parser.parse_args()
    unpack_wheels(arguments.wheels, arguments.site)
    importlib.invalidate_caches()
    if missing := [name for name in REQUIRED_MODULES if importlib.util.find_spec(name) is None]:
        sys.exit(
            f"cannot import {missing}: run `bench/gpu.sh wheels` with a network, and copy .whl"
        )


if __name__ == "__main__":
    main()
