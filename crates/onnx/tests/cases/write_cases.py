"""Writes the cases of the Rust tests: write_cases.py FOLDER [SUITE...]

Each file `suite_NAME.py` here is a suite, with a function `cases`. With no names, all are written but `large_models`.
"""

import importlib
import shutil
import sys
import warnings
from pathlib import Path

import case
import numpy as np


def main() -> None:
    warnings.simplefilter("ignore")
    every = sorted(path.stem.removeprefix("suite_") for path in Path(__file__).parent.glob("suite_*.py"))
    for name in sys.argv[2:] or [name for name in every if name != "large_models"]:
        suite = Path(sys.argv[1]) / name
        shutil.rmtree(suite, ignore_errors=True)
        case.GENERATOR.bit_generator.state = np.random.default_rng(0).bit_generator.state
        for one in importlib.import_module(f"suite_{name}").cases():
            one.write(suite)
        print(f"{name}: {len(list(suite.iterdir()))} cases")


if __name__ == "__main__":
    main()
