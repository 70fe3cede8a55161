"""Runs a generator ahead of its reader, on a thread of its own."""

import queue
import threading
from collections.abc import Generator, Iterable
from typing import Any, TypeVar

Item = TypeVar("Item")


def prefetch(items: Iterable[Item], ahead: int) -> Generator[Item, None, None]:
    """At most `ahead` items wait. Errors reach the reader, and closing this stops the thread."""
    waiting: queue.SimpleQueue[tuple[bool, Any]] = queue.SimpleQueue()
    room, stop = threading.Semaphore(ahead), threading.Event()

    def produce() -> None:
        try:
            for item in items:
                waiting.put((True, item))
                room.acquire()
                if stop.is_set():
                    break
            waiting.put((False, None))
        except BaseException as error:
            waiting.put((False, error))
        finally:
            if isinstance(items, Generator):
                items.close()

    thread = threading.Thread(target=produce, daemon=True)
    thread.start()
    try:
        while (message := waiting.get())[0]:
            room.release()
            yield message[1]
        if message[1] is not None:
            raise message[1]
    finally:
        stop.set()
        room.release()
        thread.join()
