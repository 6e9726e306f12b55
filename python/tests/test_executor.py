import asyncio
import itertools
import os
import subprocess
import threading
import time
from concurrent import futures

import pytest

import skep


@pytest.fixture(scope="module")
def pool():
    with skep.Executor() as executor:
        yield executor


def gate(path):
    def wait():
        while not os.path.exists(path):
            time.sleep(0.01)
        return "opened"

    return wait


def test_is_a_real_executor(pool, tmp_path):
    slow = pool.submit(gate(str(tmp_path / "go")))
    quick = [pool.submit(pow, 2, exp=n) for n in range(50)]
    assert sorted(future.result() for future in futures.as_completed(quick)) == [2**n for n in range(50)]
    assert futures.wait([slow, *quick], timeout=0.01).not_done == {slow}
    with pytest.raises(futures.TimeoutError):
        slow.result(timeout=0.01)
    (tmp_path / "go").touch()
    assert slow.result() == "opened"

    async def main():
        return await asyncio.get_running_loop().run_in_executor(pool, divmod, 7, 2)

    assert asyncio.run(main()) == (3, 1)


def test_map_keeps_order_and_takes_endless_input(pool):
    assert list(pool.map(lambda a, b: a * b, range(5000), itertools.repeat(2))) == list(range(0, 10000, 2))
    endless = itertools.count()
    assert list(itertools.islice(pool.map(abs, endless), 3000)) == list(range(3000))
    assert next(endless) < 10000


def test_a_function_travels_as_it_is_at_each_submit(pool):
    factor, table = 1, {"k": 1}

    def scaled():
        return factor

    def looked_up():
        return table["k"]

    before = [pool.submit(scaled), pool.submit(scaled)]
    factor = 2
    after = [pool.submit(scaled), pool.submit(looked_up)]
    table["k"] = 3
    assert [future.result() for future in [*before, *after, pool.submit(looked_up)]] == [1, 1, 2, 1, 3]


def test_large_values(pool):
    large = os.urandom(3 << 20)
    assert pool.submit(lambda data: data[::-1], large).result() == large[::-1]
    assert list(pool.map(lambda i: large[i], range(100))) == list(large[:100])


def test_exceptions_come_back_with_their_traceback(pool):
    def deep():
        raise KeyError("missing")

    def unpicklable():
        raise ValueError(threading.Lock())

    with pytest.raises(KeyError, match="missing") as raised:
        pool.submit(deep).result()
    assert "in deep" in str(raised.value.__cause__)
    with pytest.raises(skep.CallError, match="ValueError"):
        pool.submit(unpicklable).result()
    with pytest.raises(skep.CallError, match="exited with status 7"):
        pool.submit(os._exit, 7).result()
    results = pool.map(lambda x: 1 // x, [1, 0, 1])
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_cancel_and_time_outs(tmp_path):
    with skep.Executor() as pool:
        done, hung = pool.submit(abs, -1), pool.submit(time.sleep, 600)
        assert done.result() == 1 and hung.cancel() and not done.cancel()
        assert futures.wait([hung]).done == {hung}
        with pytest.raises(futures.TimeoutError):
            list(pool.map(time.sleep, [600], timeout=0.05))
    assert pool.job.status()["counts"]["cancelled"] == 2
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)
    with skep.Executor(time=0.2) as pool, pytest.raises(skep.CallError, match="time limit"):
        pool.submit(time.sleep, 600).result()


def test_shutdown_finishes_a_map_that_was_not_consumed():
    with skep.Executor() as pool:
        results = pool.map(abs, (n for n in range(5000)))
    assert pool.job.status()["counts"]["succeeded"] == 5000
    assert list(results) == list(range(5000))


def test_refusals_and_broken_workers():
    with pytest.raises(skep.Error, match="no option memory"):
        skep.Executor(memory="1G")
    with pytest.raises(skep.Error, match="no node could ever"):
        skep.Executor(cpus=999)
    with (
        skep.Executor(initializer=open, initargs=["/no/model"]) as pool,
        pytest.raises(skep.BrokenExecutor, match="/no/model"),
    ):
        pool.submit(abs, 1).result()


def test_progress(capsys):
    with skep.Executor(progress=True) as pool:
        list(pool.map(abs, range(1200)))
    assert "1,200/1,200" in capsys.readouterr().err


def test_command_jobs():
    assert skep.run(["echo", "{}"], items=["a b", 2]) == b"a b\n2\n"
    with pytest.raises(skep.Error, match="max-output"):
        skep.run(["seq", "100000"], max_output="1K")
    job = skep.submit(shell="exit {}", array=range(2), env={"A": "b"}, mem="1M")
    with pytest.raises(skep.JobError, match="1 failed"):
        job.wait()
    assert [task["exit_code"] for task in skep.Job(job.id).tasks()] == [0, 1]
    with pytest.raises(skep.Error, match="no program"):
        skep.submit(["no-such-program"])


def test_a_callback_may_cancel_everything(tmp_path):
    with skep.Executor(max_workers=1) as pool:
        first = pool.submit(gate(str(tmp_path / "go")))
        rest = [pool.submit(time.sleep, 600) for _ in range(20000)]
        first.add_done_callback(lambda _: [future.cancel() for future in rest])
        (tmp_path / "go").touch()
    assert all(future.cancelled() for future in rest)


def test_each_submit_has_its_own_state(pool):
    assert [pool.submit([1, 2, 3].pop).result() for _ in range(3)] == [3, 3, 3]
    assert [list(pool.map([1, 2, 3].pop, [0])) for _ in range(2)] == [[1], [1]]


def test_an_error_surfaces_past_an_endless_map():
    with pytest.raises(ZeroDivisionError), skep.Executor() as pool:
        pool.map(abs, itertools.count())
        raise ZeroDivisionError


def test_needs_no_shared_folder(tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    with skep.Executor() as here, skep.Executor() as elsewhere:
        assert here.submit(os.getcwd).result() == os.getcwd()
        (tmp_path / "gone").rmdir()
        assert elsewhere.submit(lambda: os.path.samefile(".", os.environ["SKEP_SHIPPED"])).result()


def test_unknown_project_is_refused_before_any_upload(tmp_path):
    def stored():
        return subprocess.run(["skep", "user", "list"], capture_output=True, check=True).stdout.split()[-6:]

    (tmp_path / "data").write_bytes(os.urandom(8 << 20))
    before = stored()
    with pytest.raises(skep.Error, match="typo"):
        skep.Executor(project="typo", ship=[tmp_path / "data"])
    assert stored() == before
