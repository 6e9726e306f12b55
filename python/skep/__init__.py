"""Run Python functions and commands on a skep cluster.

    with skep.Executor(initializer=load_model) as pool:
        scores = list(pool.map(score, documents))

The cluster is the one that the `skep` command would use. If there is none, one is started on this machine.
"""

from ._checkpoint import Interrupted, progress, restore, save, stopping
from ._errors import BrokenExecutor, CallError, Error, JobError, RemoteTraceback
from ._executor import Executor
from ._jobs import Job, run, submit

__all__ = [
    "BrokenExecutor",
    "CallError",
    "Error",
    "Executor",
    "Interrupted",
    "Job",
    "JobError",
    "RemoteTraceback",
    "progress",
    "restore",
    "run",
    "save",
    "stopping",
    "submit",
]
