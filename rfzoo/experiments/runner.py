"""Executes a benchmark's runs and a search's trials, in this process or in others."""

import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import cloudpickle
import keras
import loky
import numpy as np

from rfzoo.errors import DivergedError, UserError, collapse_whitespace
from rfzoo.experiments.worker import initialize_worker
from rfzoo.training.run_hash import hash_code

_MAX_ERROR_LENGTH = 1000
# The seed and the dtype policy of Keras are global, so concurrent fits would interfere.
_KERAS_SESSION_LOCK = threading.Lock()


@contextmanager
def exclusive_keras_session() -> Iterator[None]:
    """Block other runs in this process, and free the graphs of earlier ones."""
    with _KERAS_SESSION_LOCK:
        keras.backend.clear_session()
        yield


def require_finite_logits(logits: np.ndarray) -> np.ndarray:
    """Return `logits`, or raise `DivergedError` if any is NaN or infinite."""
    if not np.isfinite(logits).all():
        raise DivergedError(
            "non_finite_logits", "The trained model's logits on the test snapshots are not finite."
        )
    return logits


def format_error(error: BaseException) -> str:
    """Format `error` as one line for a record. Only a `UserError` omits its type."""
    prefix = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
    return prefix + collapse_whitespace(error)[:_MAX_ERROR_LENGTH]


class RunnerTask(NamedTuple):
    """A unit of work for a `Runner`.

    Attributes:
        call: a function without arguments, which returns the result.
        code: the user's objects that `call` uses. The worker process verifies their hash.
        local: whether to run in the calling process instead of the worker process.
    """

    call: Callable[[], Any]
    code: Any = None
    local: bool = False


class _Submission(NamedTuple):
    """A submitted task, and the index of the local worker that runs it, if one does."""

    key: int
    task: RunnerTask
    worker_index: int | None = None


class Runner:
    """Runs tasks on the caller's `executor`, or else in local worker processes.

    TensorFlow never frees what it compiles, so loky replaces a worker process whenever it has
    grown by 1 GiB. A fit that exhausts the memory fails only its own task.

    Args:
        parallel: the maximum number of tasks submitted to `executor` at a time.
        isolate: without an executor, whether to use worker processes. A task whose code cannot
            be transferred unchanged runs in the calling process regardless.
        worker_count: the number of worker processes, which divide the cores among them.
    """

    def __init__(
        self,
        executor: Executor | None = None,
        parallel: int = 1,
        isolate: bool = True,
        worker_count: int = 1,
    ) -> None:
        self.executor = executor
        self.parallel = max(parallel, 1)
        self.isolate = isolate
        self.worker_count = worker_count
        # Each worker has its own pool, because the death of a process breaks its whole pool.
        self._pool_by_index: dict[int, Any] = {}
        self._submissions: dict[Future, _Submission] = {}

    @property
    def capacity(self) -> int:
        """The maximum number of tasks that may be submitted and not yet collected."""
        if self.executor is not None:
            return self.parallel
        return self.worker_count if self.isolate else 1

    @property
    def pending_count(self) -> int:
        """The number of tasks that are submitted and not yet collected."""
        return len(self._submissions)

    def run_tasks(self, tasks: Iterable[RunnerTask]) -> Iterator[tuple[int, Any]]:
        """Yield each task's index with its result or exception, in order of completion."""
        for index, task in enumerate(tasks):
            self.submit_task(index, task)
            while self.pending_count >= self.capacity:
                yield self.collect_result()
        while self.pending_count:
            yield self.collect_result()

    def run_task(self, task: RunnerTask) -> Any:
        """Run `task` while no other is pending, and return its result or its exception."""
        self.submit_task(0, task)
        _, result = self.collect_result()
        return result

    def submit_task(self, key: int, task: RunnerTask) -> None:
        """Start `task`. One that must run in the calling process waits for `collect_result`."""
        if self.executor is not None:
            future = self.executor.submit(_run_serialized_task, *_serialize_task(task))
            self._submissions[future] = _Submission(key, task)
            return
        if self.isolate and not task.local:
            with suppress(_TaskNotPortableError):
                self._submit_to_worker(key, task)
                return
        future = Future()
        future.set_exception(_TaskNotPortableError())
        self._submissions[future] = _Submission(key, task)

    def collect_result(self) -> tuple[int, Any]:
        """Wait for a pending task to end, and return its key with its result or exception."""
        done_futures = wait(self._submissions, return_when=FIRST_COMPLETED).done
        future = next(future for future in self._submissions if future in done_futures)
        key, task, worker_index = self._submissions.pop(future)
        error = future.exception()
        if isinstance(error, _TaskNotPortableError) and self.executor is None:
            try:
                return key, task.call()
            except Exception as local_error:
                return key, local_error
        if isinstance(error, loky.BrokenProcessPool) and worker_index is not None:
            self._pool_by_index.pop(worker_index).shutdown()
            error = UserError(
                "worker_process_died",
                "The worker process died, as when memory runs out. Lower batch_size.",
            )
        return key, error or future.result()

    def close(self) -> None:
        """Cancel the pending tasks and shut down the worker processes, killing the busy ones."""
        busy_indices = self._get_busy_worker_indices()
        if self.executor is not None:
            for future in self._submissions:
                future.cancel()
        for index, pool in self._pool_by_index.items():
            pool.shutdown(kill_workers=index in busy_indices)
        self._submissions.clear()
        self._pool_by_index.clear()

    def _get_busy_worker_indices(self) -> set[int | None]:
        return {submission.worker_index for submission in self._submissions.values()}

    def _submit_to_worker(self, key: int, task: RunnerTask) -> None:
        try:
            payload, buffers = _serialize_task(task)
        except Exception as error:
            raise _TaskNotPortableError from error
        busy_indices = self._get_busy_worker_indices()
        index = next(index for index in range(self.worker_count) if index not in busy_indices)
        if index not in self._pool_by_index:
            # Replacing a worker that has grown is routine, and loses nothing.
            warnings.filterwarnings("ignore", "A worker was restarted", module="loky")
            self._pool_by_index[index] = loky.ProcessPoolExecutor(
                1, initializer=initialize_worker, initargs=(os.getpid(), index, self.worker_count)
            )
        future: Future = Future()
        try:
            pool = self._pool_by_index[index]
            future = pool.submit(_run_serialized_task, payload, buffers, hash_code(task.code))
        except loky.BrokenProcessPool as error:
            future.set_exception(error)
        self._submissions[future] = _Submission(key, task, index)


class _TaskNotPortableError(Exception):
    """A task cannot be reproduced in another process."""


def _serialize_task(task: RunnerTask) -> tuple[bytes, list[np.ndarray]]:
    """Pickle `task`, with its arrays as out-of-band buffers so that they are not copied."""
    # cloudpickle transfers the classes of a notebook or script, but not their Keras registration.
    main_objects = {
        name: custom_object
        for name, custom_object in keras.saving.get_custom_objects().items()
        if custom_object.__module__ == "__main__"
    }
    buffers: list[Any] = []
    payload = cloudpickle.dumps((task, main_objects), protocol=5, buffer_callback=buffers.append)
    return payload, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]


def _run_serialized_task(
    payload: bytes, buffers: list[np.ndarray], expected_code_hash: str | None = None
) -> Any:
    """Unpickle a task in a worker and run it, unless its code hashes differently there."""
    try:
        task, main_objects = cloudpickle.loads(payload, buffers=buffers)
    except Exception as error:
        raise _TaskNotPortableError(f"The worker cannot import the run's code: {error}") from None
    for registered_name, custom_object in main_objects.items():
        keras.saving.register_keras_serializable(*registered_name.split(">", 1))(custom_object)
    if expected_code_hash and expected_code_hash != hash_code(task.code):
        raise _TaskNotPortableError
    return task.call()
