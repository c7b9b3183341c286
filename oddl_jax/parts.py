"""The public API for research: whole learners, the parts of the mixture, networks, and building blocks."""

from oddl_jax.core.batch import Batch, WeightedRows, join_batches, make_batches
from oddl_jax.core.learner import Info, Learner, Legend, Prediction, State
from oddl_jax.core.loop import scan_learner
from oddl_jax.core.memory import Memory, empty_memory, priority_update, reservoir_update, sample_memory
from oddl_jax.core.spec import Spec
from oddl_jax.experts.factories import expert_model, replay_learner
from oddl_jax.experts.model import Expert, ExpertModel
from oddl_jax.experts.optimisation import (
    ExpertTrainState,
    apply_gradients,
    gradient_step,
    start_training,
    train_gradients,
    train_step,
)
from oddl_jax.experts.pretrained import PretrainedBackbone, encoder_features, merged_adapters, new_adapters, new_prompts
from oddl_jax.experts.replay import replayed_rows
from oddl_jax.experts.scoring import Experts
from oddl_jax.experts.stacked import stacked_discrepancy, stacked_elbo, stacked_iwelbo
from oddl_jax.kernels.compiling import jit
from oddl_jax.kernels.discrepancy import class_distance, disagreement, discrepancy, reconstruction_distance
from oddl_jax.kernels.likelihood import bernoulli_log_likelihood, elbo, gaussian_log_likelihood, iwelbo
from oddl_jax.kernels.stacks import Stack, map_stack, stack
from oddl_jax.members.combined import combined
from oddl_jax.members.contract import Evidence, Member, MemberEditing
from oddl_jax.members.densities import density_member
from oddl_jax.members.forests import trees_member
from oddl_jax.members.gate import gate_member
from oddl_jax.members.tfidf import tfidf_member
from oddl_jax.members.words import words_member
from oddl_jax.methods.mixtures import mixture_learner
from oddl_jax.methods.oddl.contracts import (
    Comparison,
    ExpansionRule,
    FrozenExpert,
    MemoryPolicy,
    ReviewContext,
    Router,
    Verdict,
    Watch,
)
from oddl_jax.methods.oddl.discrepancy_rules import (
    classifier_discrepancy,
    label_discrepancy,
    reconstruction_discrepancy,
)
from oddl_jax.methods.oddl.elbo_router import elbo_router
from oddl_jax.methods.oddl.initialisers import copy_nearest, random_weights
from oddl_jax.methods.oddl.policies import evict_oldest, evict_random, keep_novel
from oddl_jax.methods.oddl_lora.experts import AdapterExpert
from oddl_jax.methods.oddl_lora.learner import adapter_router
from oddl_jax.methods.oddl_lora.mean_shift_rule import mean_shift_rule
from oddl_jax.methods.oddl_plus.code_length_rule import code_length_rule
from oddl_jax.methods.oddl_plus.gate_router import Gate, gate_router
from oddl_jax.model.factory import make_learner
from oddl_jax.networks.augment import augment
from oddl_jax.networks.backbones import Mlp, ResNet18
from oddl_jax.networks.vaes import ConvDecoder, ConvEncoder, DenseDecoder, DenseEncoder
from oddl_jax.settings.config import ExpertSettings
from oddl_jax.settings.fields import setting
from oddl_jax.settings.registry import register_method

__all__ = [
    "AdapterExpert",
    "Batch",
    "Comparison",
    "ConvDecoder",
    "ConvEncoder",
    "DenseDecoder",
    "DenseEncoder",
    "Evidence",
    "ExpansionRule",
    "Expert",
    "ExpertModel",
    "ExpertSettings",
    "ExpertTrainState",
    "Experts",
    "FrozenExpert",
    "Gate",
    "Info",
    "Learner",
    "Legend",
    "Member",
    "MemberEditing",
    "Memory",
    "MemoryPolicy",
    "Mlp",
    "Prediction",
    "PretrainedBackbone",
    "ResNet18",
    "ReviewContext",
    "Router",
    "Spec",
    "Stack",
    "State",
    "Verdict",
    "Watch",
    "WeightedRows",
    "adapter_router",
    "apply_gradients",
    "augment",
    "bernoulli_log_likelihood",
    "class_distance",
    "classifier_discrepancy",
    "code_length_rule",
    "combined",
    "copy_nearest",
    "density_member",
    "disagreement",
    "discrepancy",
    "elbo",
    "elbo_router",
    "empty_memory",
    "encoder_features",
    "evict_oldest",
    "evict_random",
    "expert_model",
    "gate_member",
    "gate_router",
    "gaussian_log_likelihood",
    "gradient_step",
    "iwelbo",
    "jit",
    "join_batches",
    "keep_novel",
    "label_discrepancy",
    "make_batches",
    "make_learner",
    "map_stack",
    "mean_shift_rule",
    "merged_adapters",
    "mixture_learner",
    "new_adapters",
    "new_prompts",
    "priority_update",
    "random_weights",
    "reconstruction_discrepancy",
    "reconstruction_distance",
    "register_method",
    "replay_learner",
    "replayed_rows",
    "reservoir_update",
    "sample_memory",
    "scan_learner",
    "setting",
    "stack",
    "stacked_discrepancy",
    "stacked_elbo",
    "stacked_iwelbo",
    "start_training",
    "tfidf_member",
    "train_gradients",
    "train_step",
    "trees_member",
    "words_member",
]
