"""`mdl_mixture`: an ensemble of models of several kinds and time scales, weighted by their recent log loss."""

from oddl_jax.settings.registry import register_method

register_method(
    "mdl_mixture",
    f"{__name__}.learner:build",
    about="models of several kinds, weighted by code length",
    labels=True,
    drift=True,
    regression=True,
    uses=("mdl.previous_label", "mdl.trees", "mdl.rare_classes", "stream.class_weight", "stream.words"),
)
