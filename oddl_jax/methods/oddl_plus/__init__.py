"""`oddl_plus`: an ensemble of the members that suit the data. On raw images ODDL's experts are one of them."""

from oddl_jax.settings.registry import register_method

_OF_THE_MIXTURE = [f"mixture.{name}" for name in ("window", "probes", "max_experts", "trial_rows", "experts", "trees")]

register_method(
    "oddl_plus",
    f"{__name__}.learner:build",
    about="the ridge gate with densities, words and trees, or with neural experts",
    uses=("memory", "expert", "gate", "stream.class_weight", "stream.words", *_OF_THE_MIXTURE),
)
