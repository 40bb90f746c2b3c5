"""Finding the user's `App`."""

import importlib
import sys
import traceback
from pathlib import Path

from orchestrations import App
from runtime_core import ConfigurationError


def load_app(target: str) -> App:
    """`target` is `app.py` or `package.module`, optionally with `:attribute`."""
    source, _, attribute = target.partition(":")
    name, folder = source, Path.cwd()
    if source.endswith(".py"):
        path = Path(source).resolve()
        if not path.is_file():
            raise ConfigurationError(f"There is no file {source}: give the path of the file that makes your App.")
        name, folder = path.stem, path.parent
    sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(name)
    except Exception as error:
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(str(folder))
        ]
        place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
        raise ConfigurationError(f"{source} failed to import{place}: {type(error).__name__}: {error}") from error
    apps = {name: value for name, value in vars(module).items() if isinstance(value, App)}
    if attribute in apps:
        return apps[attribute]
    if not attribute and len(apps) == 1:
        return next(iter(apps.values()))
    if not apps:
        raise ConfigurationError(f"{source} makes no App: add `app = App(name, [orchestrations])`.")
    raise ConfigurationError(f"Name the App in {source}: {' or '.join(f'{source}:{name}' for name in apps)}.")
