"""What a sentence-transformers model declares beside its network. A plain model gets the mean of its tokens."""

import re
from typing import Any, NamedTuple

from oddl_jax.encoders.model_files import ModelFiles
from oddl_jax.encoders.text_network import POOLINGS
from oddl_jax.errors import OddlError

# In the order in which sentence-transformers joins them.
POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
# E5 was trained with a prefix on every text, and says so only in its model card.
E5_NAMES = re.compile(r"intfloat/(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?", re.IGNORECASE)
E5_PROMPT = "query: "


class SentenceSettings(NamedTuple):
    poolings: tuple[str, ...]
    unit_length: bool
    max_tokens: int
    lower_case: bool
    prompt: str


def read(files: ModelFiles, positions: int, prompt: str | None) -> SentenceSettings:
    """`positions` is the most tokens that the network takes; a `prompt` replaces the model's own."""
    modules = files.json("modules.json", optional=True)
    steps = [_step(module) for module in modules]
    if steps not in ([], ["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise OddlError(
            f"{files.name}: its modules are {', '.join(steps)}; those supported are sentence-transformers' own "
            "Transformer, then Pooling, then Normalize or nothing"
        )
    pooling = files.json(f"{modules[1]['path']}/config.json") if modules else {"pooling_mode": "mean"}
    if prompt is None:
        prompt = _declared_prompt(files)
    if prompt and not pooling.get("include_prompt", True):
        raise OddlError(f"{files.name}: pooling that leaves out the prompt is not supported")

    sentence = files.json("sentence_bert_config.json", optional=True)
    tokenizer = files.json("tokenizer_config.json", optional=True)
    max_tokens = sentence.get("max_seq_length") or tokenizer.get("model_max_length") or positions
    return SentenceSettings(
        poolings=_poolings(files.name, pooling),
        unit_length="Normalize" in steps,
        max_tokens=int(min(max_tokens, positions)),
        lower_case=sentence.get("do_lower_case", False),
        prompt=prompt,
    )


def _step(module: dict[str, Any]) -> str:
    path = module["type"]
    return path.rpartition(".")[2] if path.startswith("sentence_transformers.") else path


def _poolings(model: str, declared: dict[str, Any]) -> tuple[str, ...]:
    modes = declared.get("pooling_mode") or [mode for flag, mode in POOLING_FLAGS.items() if declared.get(flag)]
    poolings = (modes,) if isinstance(modes, str) else tuple(modes)
    if not poolings or not set(poolings) <= set(POOLINGS):
        raise OddlError(f"{model}: it pools by {list(poolings)}; the poolings supported are {', '.join(POOLINGS)}")
    return poolings


def _declared_prompt(files: ModelFiles) -> str:
    declared = files.json("config_sentence_transformers.json", optional=True)
    if default := declared.get("default_prompt_name"):
        return declared["prompts"][default]
    return E5_PROMPT if E5_NAMES.fullmatch(files.name) else ""
