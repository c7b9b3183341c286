"""What depends on the kind and the number of devices."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata
from jax.sharding import PartitionSpec

from oddl_jax.kernels import compiling, trees

AXIS = "devices"
FAST_LAYOUT = ("NHWC", "HWIO", "NHWC")  # of a CPU's convolutions
NOT_ONE_KERNEL: set[tuple[Callable, Any]] = set()  # the functions and static arguments that XLA has refused
Result = TypeVar("Result")


def on_accelerator() -> bool:
    chosen = jax.default_device.value  # a device, a platform's name or None
    return (getattr(chosen, "platform", chosen) or jax.default_backend()) != "cpu"


def on_cpu(condition: bool) -> contextlib.AbstractContextManager:
    """If the condition holds, work goes to the CPU, unless a mesh is in force or JAX_PLATFORMS leaves the CPU out."""
    may_move = condition and on_accelerator() and device_count() == 1
    if may_move and "cpu" in (jax.config.values["jax_platforms"] or "cpu"):
        return jax.default_device(jax.local_devices(backend="cpu")[0])
    return contextlib.nullcontext()


def branch(condition: Array, when_true: Callable[[], Result], when_false: Callable[[], Result]) -> Result:
    """`lax.cond` for a learner's step. A GPU would wait for the host to read the condition, so it computes both."""
    if on_accelerator():
        return trees.where(condition, when_true(), when_false())
    return jax.lax.cond(condition, when_true, when_false)


def update_if(condition: Array, update: Callable[[Result], Result], state: Result) -> Result:
    """`update(state)` or `state`. On a CPU it is a loop of one turn or none, which unlike `lax.cond` copies nothing."""
    if on_accelerator():
        return trees.where(condition, update(state), state)
    return jax.lax.fori_loop(0, condition.astype(jnp.int32), lambda _, state: update(state), state)


def is_slow_in_a_loop(jaxpr: Any) -> bool:
    """Whether a traced program has a convolution in another layout, as the gradients of `nn.Conv` are."""
    fast = jax.lax.conv_dimension_numbers((1,) * 4, (1,) * 4, FAST_LAYOUT)
    for equation in jaxpr.eqns:
        if equation.primitive is jax.lax.conv_general_dilated_p and equation.params["dimension_numbers"] != fast:
            return True
        inner_programs = [value for value in jax.tree.leaves(equation.params) if hasattr(value, "eqns")]
        if any(map(is_slow_in_a_loop, inner_programs)):
            return True
    return False


def jit_as_one_kernel(function: Callable[..., Result]) -> Callable[..., Result]:
    """`jax.jit` for `function(static, donated, ...)`, which on one CPU is compiled whole and runs on one thread.

    XLA otherwise starts each small operation by itself, and hands some to other threads, which takes several times as
    long as the work. The attribute that asks for this is the one that XLA sets on the smallest loops. It is no public
    interface, so whatever XLA cannot compile that way, such as a scatter or a sort, is compiled as usual.
    """

    def whole(static: Any, *arguments: Any) -> Result:
        results = jax.jit(functools.partial(function, static))(*arguments)
        return set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")

    without_libraries = {"xla_disable_hlo_passes": "library-rewriter,dot-library-rewriter"}
    as_one_kernel = jax.jit(whole, static_argnums=0, donate_argnums=1, compiler_options=without_libraries)
    as_usual = jax.jit(function, static_argnums=0, donate_argnums=1)

    def call(static: Any, *arguments: Any) -> Result:
        if not (on_accelerator() or device_count() > 1 or (NOT_ONE_KERNEL and (function, static) in NOT_ONE_KERNEL)):
            try:
                return as_one_kernel(static, *arguments)
            except jax.errors.JaxRuntimeError:
                if any(leaf.is_deleted() for leaf in jax.tree.leaves(arguments[0])):  # it had compiled
                    raise
                NOT_ONE_KERNEL.add((function, static))
        return as_usual(static, *arguments)

    return call


def device_count() -> int:
    """Devices in the mesh now in force; 1 without a mesh."""
    return jax.sharding.get_abstract_mesh().shape.get(AXIS, 1)


def spread(tree: Any) -> Any:
    """Inside jit, splits over the mesh the leading axis of each array that it divides evenly."""

    def split(leaf: Array) -> Array:
        even = len(leaf) % device_count() == 0
        return jax.lax.with_sharding_constraint(leaf, PartitionSpec(AXIS)) if even else leaf

    return tree if device_count() == 1 else jax.tree.map(split, tree)


def gathered(tree: Any) -> Any:
    """Inside jit, gives every device the whole of each array, so that any process can read it."""
    if device_count() == 1:
        return tree
    return jax.lax.with_sharding_constraint(tree, PartitionSpec())


def jit_gathered(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`compiling.jit`, for results that go into a state or to the host."""
    return compiling.jit(functools.wraps(function)(lambda *arguments: gathered(function(*arguments))), **options)


def on_each_share(function: Callable[[Array], Array], rows: Array) -> Array:
    """A row-wise `function` that loops over its rows, run by each device on its own share of them."""
    shares = device_count()
    if shares == 1:
        return function(rows)
    padded = jnp.pad(rows, ((0, -len(rows) % shares), *[(0, 0)] * (rows.ndim - 1)))
    results = jax.vmap(function)(spread(padded.reshape(shares, -1, *rows.shape[1:])))
    return results.reshape(-1, *results.shape[2:])[: len(rows)]
