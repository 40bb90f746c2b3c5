import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]
PACKAGES = ("runtime_core", "broker_redis", "orchestrations", "worker")


def test_the_wheel_holds_the_lua_the_dashboard_and_the_type_markers(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = (path for package in PACKAGES for path in (ROOT / package).rglob("*") if path.is_file())
    assert packed == {"_retinue.py", *(str(path.relative_to(ROOT)) for path in files if path.suffix != ".pyc")}
    assert {f"{package}/py.typed" for package in PACKAGES} <= packed
    assert {".lua", ".html", ".js", ".css"} <= {Path(name).suffix for name in packed}
