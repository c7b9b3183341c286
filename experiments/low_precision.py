"""An accelerator's default products, emulated on a CPU.

`python -m experiments.low_precision bfloat16 ARGUMENTS...` is `oddl train` under the emulation.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
from jax import lax

from oddl_jax.cli.main import main

MANTISSA_BITS = {"bfloat16": 7, "tf32": 10}  # a TPU's default, and a recent GPU's


@contextlib.contextmanager
def emulating(precision: str) -> Iterator[None]:
    """Rounds the float32 operands of each product and convolution that does not ask for the highest precision.

    Gradients are covered too, since they are made of the same two primitives.
    """

    def rounded(operand: Any) -> Any:
        is_float32 = operand.dtype == jnp.float32
        return lax.reduce_precision(operand, 8, MANTISSA_BITS[precision]) if is_float32 else operand

    def rounding(bind: Any) -> Any:
        def bind_rounded(*operands: Any, **params: Any) -> Any:
            is_exact = "HIGHEST" in str(params["precision"])
            return bind(*(operands if is_exact else map(rounded, operands)), **params)

        return bind_rounded

    with contextlib.ExitStack() as patches:
        for primitive in (lax.dot_general_p, lax.conv_general_dilated_p):
            patches.enter_context(mock.patch.object(primitive, "bind", rounding(primitive.bind)))
        jax.clear_caches()  # nothing traced on one side may serve on the other
        patches.callback(jax.clear_caches)
        yield


if __name__ == "__main__":
    with emulating(sys.argv[1]):
        sys.exit(main(["train", *sys.argv[2:]]))
