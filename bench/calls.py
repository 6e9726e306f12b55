"""Times the Python SDK as peers/python_bench.py times Ray and Dask, and prints a row for each figure."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import skep


def identity(x: int) -> int:
    return x


def spin(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def by_map(n: int) -> None:
    assert sum(pool.map(identity, range(n))) == n * (n - 1) // 2


def by_submit(n: int) -> None:
    assert [future.result() for future in [pool.submit(identity, i) for i in range(n)]] == list(range(n))


def busy(durations: list[float]) -> float:
    return 100 * sum(durations) / 2 / seconds(lambda: list(pool.map(spin, durations)))


def peak() -> float:
    """In MB. getrusage would start from the peak of the process that started this one."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


with skep.Executor() as pool:
    print("map", 300_000 / statistics.median(seconds(partial(by_map, 300_000)) for _ in range(3)), "calls/s")
    print("1M-client", peak(), "MB")
    by_map(9_100_000)
    print("10M-client", peak(), "MB")
    print("submit", 30_000 / statistics.median(seconds(partial(by_submit, 30_000)) for _ in range(3)), "calls/s")
    print("one-call", 1000 * statistics.median(seconds(partial(by_submit, 1)) for _ in range(1001)), "ms")
    print("busy-1ms", busy([0.001] * 10_000), "%")
    print("busy-mixed", busy([1 if i % 500 == 250 else 0.001 for i in range(10_000)]), "%")
