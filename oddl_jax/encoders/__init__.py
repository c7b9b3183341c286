"""Pretrained encoders: images and texts in, features out. They belong to the data's side and know no learner."""

from oddl_jax.encoders.encoder import Encoded, Encoder
from oddl_jax.encoders.functions import function_encoder
from oddl_jax.encoders.pretrained import load_encoder, restore_encoder

__all__ = ["Encoded", "Encoder", "function_encoder", "load_encoder", "restore_encoder"]
