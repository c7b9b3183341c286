"""From a method's name to its learner. Each ODDL variant is a choice of four parts."""

import functools
from collections.abc import Callable

from oddl_jax.errors import OddlError
from oddl_jax.learners.expert import ExpertModel
from oddl_jax.learners.gate import Gate, ridge_learner
from oddl_jax.learners.interface import Learner
from oddl_jax.learners.mdl import active, members, passive, probabilistic, prototypes
from oddl_jax.learners.mdl.mixture import code_length_mixture
from oddl_jax.learners.mdl.scaled import standardised
from oddl_jax.learners.mixture import mixture
from oddl_jax.learners.parts import discrepancy_rules, initialisers, policies
from oddl_jax.learners.parts.code_length_rule import code_length_rule
from oddl_jax.learners.parts.contracts import MemoryPolicy, Parts
from oddl_jax.learners.parts.elbo_router import elbo_router
from oddl_jax.learners.parts.gate_router import gate_router
from oddl_jax.learners.replay import replay
from oddl_jax.settings import Config
from oddl_jax.spec import Spec

Factory = Callable[[Config, Spec], Learner]
MOST_HELD_OUT_ROWS = 500


def expert_model(config: Config, spec: Spec) -> ExpertModel:
    """The functions of a mixture's experts."""
    return ExpertModel(config.expert, spec, classifier=spec.num_classes > 0, vae=True)


def mixture_learner(config: Config, spec: Spec, base: str = "oddl_s2", **replacements: object) -> Learner:
    """The mixture method `base`, with any of `rule`, `policy`, `initialiser` and `router` replaced."""
    model = expert_model(config, spec)
    parts, capacity = (
        _plus_parts(config, model) if base == "oddl_plus" else (_paper_parts(config, model, base), config.memory)
    )
    parts = parts._replace(**replacements)  # type: ignore[arg-type]
    return mixture(model, parts, config.mixture, capacity, config.stream.batch_size)


def _paper_parts(config: Config, model: ExpertModel, name: str) -> Parts:
    variants: dict[str, tuple[Callable[[], MemoryPolicy], Callable]] = {
        "oddl": (policies.evict_oldest, initialisers.random_weights),
        "oddl_random": (policies.evict_random, initialisers.random_weights),
        "oddl_s": (policies.keep_novel, initialisers.random_weights),
        "oddl_s2": (policies.keep_novel, initialisers.copy_nearest),
        "oddl_u": (policies.evict_oldest, initialisers.copy_nearest),
    }
    if name not in variants:
        raise OddlError(f"base must be oddl_plus or one of {', '.join(variants)}, not {name!r}")
    policy, initialiser = variants[name]
    if name == "oddl_u":
        rule = discrepancy_rules.reconstruction_discrepancy(config.mixture, model)
    else:
        rule = discrepancy_rules.classifier_discrepancy(config.mixture)
    return Parts(rule, policy(), initialiser(model), elbo_router(model))


def _plus_parts(config: Config, model: ExpertModel) -> tuple[Parts, int]:
    """Also returns the rows left for the experts' memory: held-out rows count against `memory`."""
    rule = code_length_rule(model, config.mixture.window)
    parts = Parts(rule, policies.evict_random(), initialisers.copy_nearest(model), elbo_router(model))
    if not model.has_classifier:
        return parts, config.memory
    held_out = min(max(config.memory // 4, 1), MOST_HELD_OUT_ROWS)
    router = gate_router(model, Gate(config.gate, model.spec, config.stream.batch_size), held_out)
    return parts._replace(router=router), max(config.memory - held_out, 1)


def _single_network(config: Config, spec: Spec, remembers: bool = True) -> Learner:
    labelled = spec.num_classes > 0
    return replay(ExpertModel(config.expert, spec, classifier=labelled, vae=not labelled), config.memory * remembers)


def _mdl_paper(algorithm: Callable[..., Learner], config: Config, spec: Spec) -> Learner:
    if config.mdl.family == "prototypes":
        family = prototypes.prototype_family(spec.size, spec.num_classes, config.mdl.prototypes)
    else:
        family = probabilistic.probabilistic_family(spec.size, spec.num_classes)
    return standardised(algorithm(family, config.mdl), spec.size)


def _mdl_mixture(config: Config, spec: Spec) -> Learner:
    groups = members.standard_members(spec.size, spec.num_classes, config.mdl.previous_label)
    return standardised(code_length_mixture(groups, spec.size, spec.num_classes, config.stream.batch_size), spec.size)


FACTORIES: dict[str, Factory] = {
    **{
        name: functools.partial(mixture_learner, base=name)
        for name in ("oddl", "oddl_random", "oddl_s", "oddl_s2", "oddl_u", "oddl_plus")
    },
    "ridge": lambda config, spec: ridge_learner(Gate(config.gate, spec, config.stream.batch_size)),
    "finetune": functools.partial(_single_network, remembers=False),
    "replay": _single_network,
    "shuffled": _single_network,
    "vae_replay": _single_network,
    "mdl_passive": functools.partial(_mdl_paper, passive.passive),
    "mdl_active": functools.partial(_mdl_paper, active.active),
    "mdl_mixture": _mdl_mixture,
}


def make_learner(config: Config, spec: Spec) -> Learner:
    """The learner of `config.method`. Equal settings share one learner, and so its compiled code."""
    if config.method not in FACTORIES:
        raise OddlError(f"unknown method {config.method!r}. The methods are: {', '.join(FACTORIES)}")
    return _build(FACTORIES[config.method], config.override({"seed": 0}), spec)


@functools.lru_cache(maxsize=8)
def _build(factory: Factory, config: Config, spec: Spec) -> Learner:
    return factory(config, spec)
