"""Noticing an accelerator that JAX is not using."""

import os
from pathlib import Path

import jax

from oddl_jax.errors import warn

_GOOGLE_VENDOR_ID = "0x1ae0"
# The PCI ids of TPU chips as JAX lists them. Google's network cards share the vendor id.
_TPU_DEVICE_IDS = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}


def _has_tpu(root: Path) -> bool:
    vendors = root.glob("sys/bus/pci/devices/*/vendor")
    googles = [vendor.parent for vendor in vendors if vendor.read_text().strip() == _GOOGLE_VENDOR_ID]
    return any((folder / "device").read_text().strip() in _TPU_DEVICE_IDS for folder in googles)


def _has_nvidia_gpu(root: Path) -> bool:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and any(root.glob("dev/nvidia[0-9]*"))


def _cpu_was_chosen() -> bool:
    return jax.config.values["jax_platforms"] == "cpu"


def warn_if_unused(root: Path = Path("/")) -> None:
    """Silent if the user has asked for the CPU. `root` is where the machine's `dev` and `sys` folders are."""
    if jax.default_backend() != "cpu" or _cpu_was_chosen():
        return
    if _has_nvidia_gpu(root):
        found, extra = "an NVIDIA GPU", "cuda12"
    elif _has_tpu(root):
        found, extra = "a TPU", "tpu"
    else:
        return
    warn(
        f"this machine has {found}, but JAX is running on the CPU. Its plugin is missing or of another version: "
        f'pip install "jax[{extra}]=={jax.__version__}", then restart Python. Set JAX_PLATFORMS=cpu if this is meant'
    )
