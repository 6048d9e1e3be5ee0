"""Performance optimisations. RFZOO_ACCELERATE=0 disables all of them.

The optimisations compute on a model's own variables, so the model is unchanged and nothing in this
package is ever saved. `plan.accelerate_model` selects them for a Keras model, and `numpy_gallery`
runs a gallery without Keras.
"""

import os

# The pool grows on demand. Its default limit, 64 GiB, is below the memory of some machines.
_MEMORY_POOL_LIMIT_MIB = 2**24


def is_enabled() -> bool:
    """Return whether the environment allows the optimisations."""
    return os.environ.get("RFZOO_ACCELERATE") != "0"


def enable_memory_pool() -> None:
    """Make TensorFlow reuse freed CPU buffers. This takes effect only before its first operation.

    Without oneDNN it otherwise maps each large buffer afresh, and the page faults take up to a
    third of a step.
    """
    if is_enabled():
        os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
        os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(_MEMORY_POOL_LIMIT_MIB))
