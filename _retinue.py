"""The `retinue` command.

Many projects have a `worker.py` of their own. So this loads our `worker` package by its path, under
another name, and leaves the name `worker` to the user's code. Inside it, all imports are relative.
"""

import importlib
import importlib.util
import sys
from pathlib import Path

_ALIAS = "retinue_worker"


def main() -> None:
    spec = importlib.util.spec_from_file_location(_ALIAS, Path(__file__).parent / "worker" / "__init__.py")
    assert spec and spec.loader
    sys.modules[_ALIAS] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    importlib.import_module(f"{_ALIAS}.cli").main()


if __name__ == "__main__":
    main()
