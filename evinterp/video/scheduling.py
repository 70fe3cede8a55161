"""Undoes SVT-AV1's switch to real-time scheduling, which it makes wherever it may, as under root."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def keeping_scheduling() -> Iterator[None]:
    """Afterwards this thread, and those started meanwhile, have the policy that it had.

    Real-time threads that are never idle starve everything else on the machine.
    """
    if sys.platform != "linux":
        yield
        return
    policy, priority, earlier = os.sched_getscheduler(0), os.sched_getparam(0), _threads()
    try:
        yield
    finally:
        for thread in (*_threads() - earlier, 0):
            with suppress(ProcessLookupError):  # it has ended
                if os.sched_getscheduler(thread) != policy:
                    os.sched_setscheduler(thread, policy, priority)


def _threads() -> set[int]:
    return set(map(int, os.listdir("/proc/self/task")))
