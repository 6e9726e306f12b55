import subprocess
import sys
import time
from pathlib import Path

import skep


def status(job):
    return subprocess.check_output(["skep", "status", str(job.id)], text=True)


def move_twice(job, until):
    for moved in range(2):
        until(lambda moved=moved: f"moved {moved}" in status(job))
        job.pause()
        until(lambda: job.status()["state"] == "paused")
        job.resume()


def test_a_call_resumes(until):
    def count_moves():
        moved = skep.restore(0)
        while moved < 2:
            skep.progress(0.5, f"moved {moved}")
            time.sleep(0.01)
            if skep.stopping():
                skep.save(moved + 1)
        return moved

    assert skep.restore("fresh") == "fresh"
    with skep.Executor(checkpoint=True) as pool:
        future = pool.submit(count_moves)
        move_twice(pool.job, until)
        assert future.result() == 2
        assert pool.submit(skep.restore, "its own").result() == "its own"


def test_a_command_resumes_and_brings_files_back(until, tmp_path):
    source = """if True:
        import skep, time
        moved = skep.restore(0)
        while moved < 2:
            skep.progress(0.5, f"moved {moved}")
            time.sleep(0.01)
            skep.save(moved + 1)
        open("answer", "w").write(str(moved))
    """
    path = {"PYTHONPATH": Path(skep.__file__).parent.parent}
    job = skep.submit([sys.executable, "-Bc", source], checkpoint=True, collect="answer", cwd=tmp_path, env=path)
    move_twice(job, until)
    job.wait()
    job.fetch(tmp_path / "got")
    assert (tmp_path / "got" / "answer").read_text() == "2"
