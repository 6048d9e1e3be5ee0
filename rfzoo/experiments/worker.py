"""Initializes the runner's worker process before it imports Keras."""

import os
import threading
import time

import loky
import loky.process_executor

from rfzoo.utils.garbage_collection import reduce_collection_frequency
from rfzoo.utils.tensorflow_logging import silence_tensorflow_import

_PARENT_POLL_SECONDS = 0.5
# loky's default, 300 MB, is less than one compiled step, so it would discard the shared steps.
_MAX_MEMORY_GROWTH_BYTES = 2**30
_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")


def initialize_worker(parent_pid: int, worker_index: int = 0, worker_count: int = 1) -> None:
    """Silence TensorFlow, claim this worker's cores, and exit when `parent_pid` does."""
    if worker_count > 1:
        _restrict_cores(worker_index, worker_count)
    # loky has no public option for this.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = _MAX_MEMORY_GROWTH_BYTES
    silence_tensorflow_import()
    reduce_collection_frequency()
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _restrict_cores(worker_index: int, worker_count: int) -> None:
    """Use an equal part of the cores, so that the workers' thread pools do not compete."""
    thread_count = max(loky.cpu_count() // worker_count, 1)
    for name in _THREAD_COUNT_VARIABLES:
        os.environ[name] = str(thread_count)
    # XLA sizes its thread pool by the affinity mask, which only Linux has.
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) >= worker_count:
            os.sched_setaffinity(0, cores[worker_index::worker_count])


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(0)
