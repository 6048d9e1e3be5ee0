"""RF fingerprinting with Keras: layers, a model zoo, training, experiments and deployment.

Importing Keras takes seconds, so the names in `__init__.pyi` load on first use.
"""

import importlib
import os

import lazy_loader
import wrapt

from rfzoo._accelerate import enable_memory_pool as _enable_memory_pool

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# Otherwise the first process takes all of a GPU's memory, and leaves none for its workers.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
_enable_memory_pool()

# Keras loads a saved layer only once its class is registered, whichever is imported first.
wrapt.register_post_import_hook(lambda _: importlib.import_module("rfzoo.layers"), "keras")
wrapt.register_post_import_hook(lambda _: importlib.import_module("rfzoo.methods"), "rfzoo.layers")
