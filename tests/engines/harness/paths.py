"""Where the checkout, the installed tools and the binary under test are."""

import os
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[3]


def cache() -> Path:
    return _from_environment("SANDUR_TEST_CACHE")


def binary() -> Path:
    return _from_environment("SANDUR_BINARY")


def binary_version() -> str:
    return subprocess.check_output([binary(), "--version"], text=True).split()[-1]


def _from_environment(name: str) -> Path:
    if name not in os.environ:
        raise RuntimeError(f"{name} is not set: start the suites with tests/engines/run")
    return Path(os.environ[name])
