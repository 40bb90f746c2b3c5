"""Finding the user's `App`."""

import importlib
import importlib.util
import sys
import sysconfig
import traceback
from itertools import takewhile
from pathlib import Path
from types import ModuleType

from orchestrations import App
from runtime_core import ConfigurationError, RetinueError

_OURS = ("runtime_core", "broker_redis", "orchestrations")


def is_importable(target: str) -> bool:
    """Whether it names a file or an attribute, or a module below this folder."""
    source, colon, _ = target.partition(":")
    return bool(colon) or source.endswith(".py") or Path(source.replace(".", "/") + ".py").is_file()


def load_app(target: str) -> App:
    """`target` is `app.py` or `package.module`, optionally with `:attribute`."""
    source, _, attribute = target.partition(":")
    is_file = source.endswith(".py") or "/" in source
    if is_file and not Path(source).is_file():
        raise ConfigurationError(f"There is no file {source}: give the path of the file that makes your App.")
    sys.path.insert(0, str(Path(source).resolve().parent if is_file else Path.cwd()))
    try:
        module = _import_file(Path(source).resolve()) if is_file else _import_module(source)
    except SystemExit as error:
        advice = 'move that under `if __name__ == "__main__":`'
        raise ConfigurationError(f"{source} called sys.exit({error.code!r}){_place(error)}: {advice}.") from error
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and not is_file and f"{source}.".startswith(f"{error.name}."):
            raise ConfigurationError(f"There is no module {source}: give app.py, or package.module.") from error
        cause = error.msg if isinstance(error, SyntaxError) else str(error)
        kind = "" if isinstance(error, RetinueError) else f"{type(error).__name__}: "
        raise ConfigurationError(f"{source} failed to import{_place(error)}: {kind}{cause}") from error
    apps = {name: value for name, value in vars(module).items() if isinstance(value, App)}
    if attribute in apps:
        return apps[attribute]
    if not attribute and len(set(map(id, apps.values()))) == 1:
        return next(iter(apps.values()))
    if not apps:
        raise ConfigurationError(f"{source} makes no App: add `app = App(name, [orchestrations])`.")
    raise ConfigurationError(f"Name the App in {source}: {' or '.join(f'{source}:{name}' for name in apps)}.")


def _import_module(name: str) -> ModuleType:
    local = Path(f"{name}.py")
    return _import_file(local.resolve()) if name.isidentifier() and local.is_file() else importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    """Under its own name, so that its neighbours can import it, unless another module has that name."""
    name = path.stem
    if package := _package_of(path):
        sys.path.insert(1, str(path.parents[len(package)]))
        return importlib.import_module(".".join([*package, name]))
    if name in sys.modules or name in sys.stdlib_module_names or not name.isidentifier():
        name = "retinue_app"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("its name does not end in .py")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _package_of(path: Path) -> list[str]:
    """The packages around a file, outermost first, if it can be imported as their module."""
    folders = takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents)
    names = [folder.name for folder in folders][::-1]
    usable = all(name.isidentifier() for name in [*names, path.stem])
    return names if names and usable and names[0] not in sys.modules else []


def _place(error: BaseException) -> str:
    """The innermost line of the user's own code."""
    if isinstance(error, SyntaxError) and error.filename:
        return f" at {Path(error.filename).name}:{error.lineno}"
    here = Path(__file__).parent
    libraries = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib")), *(here.parent / n for n in _OURS))
    foreign = ("<", __file__, *(f"{folder}/" for folder in libraries))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(foreign)]
    return f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
