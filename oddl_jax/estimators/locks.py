"""A lock for each estimator, kept apart from it so that the estimator can be cloned and pickled."""

import threading
import weakref
from typing import Any

from oddl_jax import forks

_LOCKS: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


def lock_of(estimator: Any) -> Any:
    forks.check()
    return _LOCKS.get(estimator) or _LOCKS.setdefault(estimator, threading.RLock())
