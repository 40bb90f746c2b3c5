"""Finding a `redis-server`, or fetching conda-forge's into the user's cache."""

import asyncio
import logging
import re
import shutil
import subprocess
from pathlib import Path

from filelock import AsyncFileLock
from platformdirs import user_cache_path

from runtime_core import BrokerUnavailable

logger = logging.getLogger("retinue.redis")


async def redis_server() -> Path:
    on_path = shutil.which("redis-server")
    if on_path and await asyncio.to_thread(_major_version, on_path) >= 7:
        return Path(on_path)
    return await fetch("redis-server>=7", "redis-server")


def _major_version(program: str) -> int:
    banner = subprocess.run([program, "--version"], capture_output=True, text=True, check=False).stdout
    found = re.search(r"v=(\d+)", banner)
    return int(found[1]) if found else 0


async def fetch(package: str, program: str) -> Path:
    """The path of a program in a conda-forge package, which is installed on first use."""
    cache = user_cache_path("retinue", ensure_exists=True)
    prefix = cache / re.sub(r"[^\w.]+", "-", package).strip("-")
    complete = prefix / ".complete"
    if not complete.exists():
        async with AsyncFileLock(f"{prefix}.lock"):
            if not complete.exists():
                await _install(package, prefix)
                complete.touch()
    return prefix / "bin" / program


async def _install(package: str, prefix: Path) -> None:
    try:
        import rattler
    except ImportError:
        raise BrokerUnavailable(
            "There is no redis-server 7 or later on PATH: install one, or install Retinue's `local` extra to fetch it."
        ) from None
    logger.warning("Fetching %s from conda-forge into %s, once", package, prefix)
    try:
        records = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)
    except Exception as error:  # rattler's errors share no base
        cause = " ".join(str(error).split())
        raise BrokerUnavailable(f"Cannot fetch {package} ({cause}): check the network, or put it on PATH.") from error
