"""What a node needs in order to be a Python worker: only the same version of Python, and the user's packages."""

from __future__ import annotations

import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import cloudpickle

_VERSION = "{}.{}".format(*sys.version_info)

# The submitter's own interpreter where the node has it, since that has the same packages.
_FIND_PYTHON = """
for python in "$1" "python$2" python3; do
  command -v "$python" >/dev/null && exec "$python" "$SKEP_SHIPPED/.skep/start.py"
done
echo "node $SKEP_NODE has no Python; the job needs $2" >&2
exit 127
"""

# This must run on any version, to be able to say that it is the wrong one.
_START = f"""
import os, sys
version = "%d.%d" % sys.version_info[:2]
if version != "{_VERSION}":
    sys.exit("the job was submitted from Python {_VERSION}, and node %s has Python %s at %s; functions travel only "
             "between equal versions, so install that one there" % (os.environ["SKEP_NODE"], version, sys.executable))
here = os.path.dirname(os.path.abspath(__file__))
sys.path[0:1] = [os.path.join(here, "sdk"), os.path.join(here, "modules"), os.path.dirname(here)]
from skep._worker import main
main()
"""


def command() -> list[str]:
    return ["sh", "-c", _FIND_PYTHON, "python", sys.executable, _VERSION]


def contents() -> dict[str, bytes]:
    return {".skep/start.py": _START.encode()}


def files() -> dict[str, str]:
    """Maps names in the shipped folder to files here."""
    found = {}
    for package in (Path(__file__).parent, Path(cloudpickle.__file__).parent):
        found.update({f".skep/sdk/{package.name}/{file.name}": str(file) for file in package.glob("*.py")})
    script = getattr(sys.modules["__main__"], "__file__", None)
    home = Path(script).resolve().parent if script else Path.cwd()
    for root in dict.fromkeys([home, *_other_roots(home)]):
        for file in _sources(root):
            found.setdefault(f".skep/modules/{file.relative_to(root)}", str(file))
    return found


def _other_roots(home: Path) -> Iterator[Path]:
    """Folders of the user's own that are on the path: those within the script's folder or the working one."""
    installed = [Path(path).resolve() for path in (sysconfig.get_path("stdlib"), site.getusersitepackages())]
    installed += [Path(path).resolve() for path in site.getsitepackages()]
    for entry in sys.path:
        root = Path(entry).resolve()
        near = root.is_relative_to(home) or root.is_relative_to(Path.cwd())
        if near and root.is_dir() and not any(root.is_relative_to(folder) for folder in installed):
            yield root


def _sources(root: Path) -> Iterator[Path]:
    """The modules and whole packages in a folder. Of a folder without __init__.py, the modules, once imported."""
    try:
        entries = sorted(root.iterdir())
    except OSError:
        return
    for entry in entries:
        if entry.suffix == ".py" and os.path.isfile(entry) and os.access(entry, os.R_OK):
            yield entry
        elif entry.name.isidentifier() and entry.name != "skep" and os.path.isdir(entry):
            imported = [Path(path).resolve() for path in getattr(sys.modules.get(entry.name), "__path__", ())]
            if os.path.isfile(entry / "__init__.py"):
                yield entry
            elif entry.resolve() in imported:
                yield from (file for file in entry.rglob("*.py") if file.is_file())
