"""Released versions of Retinue, built from their commits. They run on this environment's libraries."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

ROOT = Path(__file__).parents[2]
COMMITS = {"1.0": "aed709f"}


def installed(release):
    """The folder to put on PYTHONPATH. The repository must have its history: a shallow clone will not do."""
    commit = COMMITS[release]
    target = user_cache_path("retinue", ensure_exists=True) / f"release-{commit}"
    with FileLock(f"{target}.lock"), tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        if not target.exists():
            source, unpacked = Path(scratch, "source"), Path(scratch, "unpacked")
            subprocess.run(["git", "archive", "--output", f"{source}.zip", commit], cwd=ROOT, check=True)
            shutil.unpack_archive(f"{source}.zip", source)
            subprocess.run([sys.executable, "-m", "hatchling", "build", "--target", "wheel"], cwd=source, check=True)
            shutil.unpack_archive(next(source.glob("dist/*.whl")), unpacked, "zip")
            unpacked.rename(target)
    return target
