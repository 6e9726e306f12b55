"""What only shows in a whole program."""

import os
import signal
import subprocess

import pytest

import skep


def test_main_and_modules_travel(script, tmp_path):
    (tmp_path / "helper.py").write_text("def double(x):\n    import lazy.inner\n    return x * lazy.inner.TWO\n")
    (tmp_path / "lazy").mkdir()
    (tmp_path / "lazy" / "__init__.py").touch()
    (tmp_path / "lazy" / "inner.py").write_text("TWO = 2\n")
    program = script("""
        import dataclasses, functools, os, shutil, helper, skep

        @dataclasses.dataclass
        class Point:
            x: int

        class Refused(Exception):
            pass

        model, cache, rate = None, {}, 1

        @functools.cache
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)

        def load(value):
            global model
            model, cache["k"] = value, rate

        def score(point):
            if point.x < 0:
                raise Refused(point)
            return Point(helper.double(point.x) + model + cache["k"])

        with skep.Executor(initializer=load, initargs=[10]) as pool:
            # The workers have only what was shipped.
            os.remove(helper.__file__)
            shutil.rmtree(os.path.join(os.path.dirname(__file__), "lazy"))
            assert list(pool.map(score, [Point(1), Point(2)])) == [Point(13), Point(15)]
            assert type(pool.submit(score, Point(-1)).exception()) is Refused
            assert pool.submit(fib, 90).result() == fib(90)
            rate = 2
            assert pool.submit(lambda: rate).result() == 2
        print("right")
    """)
    assert program.communicate()[0] == "right\n"


def test_another_python_version_is_named(script):
    program = script("""
        import sys, skep
        from skep import _shipping
        _shipping._START = _shipping._START.replace(_shipping._VERSION, "3.1")
        with skep.Executor() as pool:
            print(pool.submit(abs, 1).exception())
    """)
    assert "submitted from Python 3.1, and node" in program.communicate()[0]


def test_starts_a_cluster_and_waits_at_exit(script, tmp_path):
    home = str(tmp_path / "home")
    program = script(
        f"import pathlib, skep; skep.Executor().submit(pathlib.Path({home + '.ran'!r}).touch)", SKEP_HOME=home
    )
    program.communicate()
    subprocess.run(["env", f"SKEP_HOME={home}", "skep", "down"], check=True)
    assert (tmp_path / "home.ran").exists()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_job_ends_with_its_program(script, until, ending):
    program = script("""
        import signal, time, skep
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with skep.Executor() as pool:
            print(pool.job.id, flush=True)
            pool.submit(time.sleep, 600).result()
    """)
    job = skep.Job(int(program.stdout.readline()))
    until(lambda: job.status()["state"] == "running")
    program.send_signal(ending)
    program.communicate()
    until(lambda: job.status()["ended_at"])
    assert job.status()["state"] == "cancelled"


def test_a_forked_child_keeps_no_job_alive(script, until):
    program = script("""
        import os, time, skep
        pool = skep.Executor()
        call = pool.submit(time.sleep, 600)
        if (child := os.fork()) == 0:
            time.sleep(600)
        print(pool.job.id, child, flush=True)
        call.result()
    """)
    job, child = map(int, program.stdout.readline().split())
    program.kill()
    try:
        until(lambda: skep.Job(job).status()["state"] == "cancelled")
    finally:
        os.kill(child, signal.SIGKILL)
        program.communicate()
