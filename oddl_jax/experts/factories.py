"""From a config to an expert's functions, and to replay on them."""

import flax.linen as nn
import optax

from oddl_jax.core.learner import Learner, Unused
from oddl_jax.core.spec import Spec
from oddl_jax.errors import OddlError
from oddl_jax.experts.model import ExpertModel
from oddl_jax.experts.replay import Extras, Update, replay
from oddl_jax.settings.config import Config

_OF_THE_CLASSIFIER = "classifier width stem_stride norm tuning rank last_layers augment mirror distillation bfloat16"
_OF_THE_VAE = "vae vae_width latents likelihood importance_samples"


def expert_model(
    config: Config,
    spec: Spec,
    *,
    backbone: nn.Module | None = None,
    encoder: nn.Module | None = None,
    decoder: nn.Module | None = None,
    optimizer: optax.GradientTransformation | None = None,
    vae: bool = True,
) -> ExpertModel:
    """Builds the functions of an expert: a classifier if there are labels, and a VAE unless `vae` is False.

    Args:
      config: `config.expert` gives the training settings, and chooses each network or optimizer that is not passed
        here.
      spec: the shape of a row, and the number of classes.
      backbone: the classifier without its linear head. It is a Linen module, called as `backbone(x, train)` on scaled
        rows, that returns features (N, F).
      encoder: the VAE's encoder, called in the same way. A linear layer on its features gives the posterior.
      decoder: the VAE's decoder, called as `decoder(z, train)` on latents (N, L). It returns a row for each, as logits
        for images.
      optimizer: any Optax transformation. Each new expert starts with a fresh optimizer state.
      vae: whether an expert has a VAE.

    Returns:
      The model. It holds no weights, and `model.init(key)` makes an expert.

    Examples:
      >>> import jax, oddl_jax
      >>> model = expert_model(oddl_jax.get_config("custom", {"expert.width": 8}), Spec((3,), num_classes=2))
      >>> model.features(model.init(jax.random.key(0)), jax.numpy.ones((5, 3))).shape
      (5, 8)
    """
    return ExpertModel(
        config.expert,
        spec,
        classifier=spec.num_classes > 0,
        vae=vae,
        backbone=backbone,
        encoder=encoder,
        decoder=decoder,
        optimizer=optimizer,
    )


def replay_learner(
    config: Config,
    spec: Spec,
    *,
    model: ExpertModel | None = None,
    update: Update | None = None,
    extras: Extras | None = None,
    teacher_period: int = 0,
) -> Learner:
    """Builds experience replay: one network, trained on each new batch and on rows from a reservoir.

    The network is the model's classifier, or its VAE on a stream without labels.

    Args:
      config: `config.memory` is the reservoir's size. It also chooses the model, if none is given.
      spec: the shape of a row, and the number of classes.
      model: from `expert_model`. If you give `update` for a classifier, build the model with `vae=False`.
      update: `update(training, key, batch, memory) -> training, loss` replaces the plain gradient update. `training` is
        an `ExpertTrainState`. Its expert has already observed the batch, which has also been offered to the memory.
      extras: `extras(expert, x)` returns a pytree of (N, ...) arrays to store with the arriving rows x.
      teacher_period: if it is given, `update` gets a fifth argument, `teacher`: a copy of the expert that is renewed
        after every so many rows. Until the first renewal it knows no class.

    Returns:
      The learner. It follows `stream.class_weight`, unless `update` is given.

    Examples:
      >>> import jax, numpy as np
      >>> from oddl_jax import get_config, parts
      >>> config = get_config("custom", {"memory": 20, "expert.width": 8})
      >>> spec = parts.Spec((2,), num_classes=2)
      >>> model = parts.expert_model(config, spec, vae=False)
      >>> def update(training, key, batch, memory):  # replays as many rows as have arrived
      ...     draw_key, step_key = jax.random.split(key)
      ...     replayed, _ = parts.sample_memory(memory, draw_key, len(batch.y))
      ...     return parts.train_step(model, training, step_key, parts.join_batches(batch, replayed))
      >>> learner = replay_learner(config, spec, model=model, update=update)
      >>> x, y = np.eye(2, dtype=np.float32), np.arange(2)
      >>> state, _ = parts.scan_learner(learner, learner.init(jax.random.key(0)), parts.make_batches(x, y, 2))
      >>> learner.predict(learner.readout(state), x).probabilities.shape
      (2, 2)
    """
    model = model or single_network(config, spec)
    check_spec(model, spec)
    if update and model.has_classifier and model.has_vae:
        raise OddlError("replay trains no VAE beside a classifier: pass vae=False to expert_model")
    # Another update is another method, with its own way of weighing the classes.
    balanced = config.stream.class_weight == "balanced" and update is None
    model = model.without_vae() if model.has_classifier else model
    learner = replay(model, config.memory, update, extras, balanced, teacher_period)
    return learner._replace(unused=unused_settings(model))


def single_network(config: Config, spec: Spec) -> ExpertModel:
    return expert_model(config, spec, vae=spec.num_classes == 0)


def check_spec(model: ExpertModel, spec: Spec) -> None:
    if model.spec != spec:
        raise OddlError(f"the model was built for {model.spec}, not {spec}. Build it inside the factory: classes grow")


def unused_settings(model: ExpertModel) -> tuple[Unused, ...]:
    """Those of the networks that the model lacks."""

    def keys(names: str) -> str:
        return " ".join(f"expert.{name}" for name in names.split())

    unused = []
    if not model.has_classifier:
        of_labels = "gate mixture.loss mixture.reference mixture.trial_rows mixture.experts"
        unused.append(Unused(f"{keys(_OF_THE_CLASSIFIER)} {of_labels}", "without labels"))
    if not model.has_vae:
        unused.append(Unused(keys(_OF_THE_VAE), "on this method, which has no VAE"))
    if model.settings.classifier != "resnet18":
        unused.append(Unused(keys("stem_stride norm"), "unless expert.classifier is resnet18"))
    if not model.spec.inputs:
        unused.append(Unused(keys("tuning rank last_layers"), "unless expert.classifier is pretrained"))
    else:
        unused.append(Unused(keys("width bfloat16"), "on a pretrained classifier"))
        for name, tuning in {"rank": "adapters", "last_layers": "last"}.items():
            if model.settings.tuning != tuning:
                unused.append(Unused(keys(name), f"unless expert.tuning is {tuning}"))
    return tuple(unused)
