"""`oddl_lora`: ODDL's growing mixture on a pretrained encoder, with a low-rank adapter for each expert."""

from oddl_jax.settings.registry import register_method

register_method(
    "oddl_lora",
    f"{__name__}.learner:build",
    about="oddl_plus, and an adapter on the encoder for each domain",
    labels=True,
    trains_encoder=True,
    uses=("memory", "gate", "adapter", "mixture.max_experts", "stream.class_weight", "stream.words"),
)
