"""Any built-in mixture of experts, with parts of it replaced."""

from oddl_jax.core.learner import Learner
from oddl_jax.core.spec import Spec
from oddl_jax.errors import OddlError
from oddl_jax.experts.factories import check_spec, expert_model
from oddl_jax.experts.model import ExpertModel
from oddl_jax.methods.oddl.contracts import ExpansionRule, Initialiser, MemoryPolicy, Router
from oddl_jax.methods.oddl.learner import assemble, paper_parts
from oddl_jax.methods.oddl_lora import learner as oddl_lora
from oddl_jax.methods.oddl_plus.networks import with_networks
from oddl_jax.settings.config import Config


def mixture_learner(
    config: Config,
    spec: Spec,
    base: str = "oddl_s2",
    *,
    model: ExpertModel | None = None,
    rule: ExpansionRule | None = None,
    policy: MemoryPolicy | None = None,
    initialiser: Initialiser | None = None,
    router: Router | None = None,
) -> Learner:
    """Builds a growing mixture of experts, with any of its four parts replaced.

    One expert, the active one, trains on a memory of the stream. When the expansion rule detects a change, that expert
    is frozen, the memory is emptied, and another expert becomes active.

    Args:
      config: gives the memory's size, and the settings of the parts that are not replaced.
      spec: the shape of a row, and the number of classes.
      base: the method that supplies the other parts: `oddl_plus`, `oddl`, `oddl_random`, `oddl_s`, `oddl_s2`, `oddl_u`
        or `oddl_lora`. The experts of `oddl_lora` are adapters with no memory, so it takes no `model` or `policy`.
      model: the experts' networks, from `expert_model`. They must include a VAE.
      rule: decides when to freeze the active expert.
      policy: decides which rows a full memory evicts.
      initialiser: `initialiser(context) -> Expert` gives a new expert's weights from a `ReviewContext`.
      router: decides which experts predict a row.

    Returns:
      The learner.

    Examples:
      >>> import jax
      >>> from oddl_jax import get_config, parts
      >>> config = get_config("custom", {"memory": 20, "expert.width": 8, "expert.vae_width": 8})
      >>> spec = parts.Spec((2,), num_classes=2)
      >>> learner = mixture_learner(config, spec, "oddl_s2", policy=parts.evict_random())
      >>> state = learner.init(jax.random.key(0))
      >>> len(state.frozen), len(learner.experts.members(state))
      (0, 1)
    """
    if base == "oddl_lora":
        if model or policy:
            raise OddlError("the experts of oddl_lora are adapters with no memory, so it takes no model or policy")
        return oddl_lora.build(config, spec, rule, initialiser, router)
    model = model or expert_model(config, spec)
    check_spec(model, spec)
    if not model.has_vae:
        raise OddlError("a mixture's experts need a VAE: leave vae=True in expert_model")
    given = {"rule": rule, "policy": policy, "initialiser": initialiser, "router": router}
    replacements: dict = {name: part for name, part in given.items() if part is not None}
    if base == "oddl_plus":
        return with_networks(config, spec, model, replacements)
    return assemble(config, model, paper_parts(config, model, base)._replace(**replacements), config.memory)
