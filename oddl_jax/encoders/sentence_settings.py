"""What a sentence-transformers model declares beside its network. A plain model gets the mean of its tokens."""

import re
from typing import Any, NamedTuple

from oddl_jax.encoders.model_files import FORMATS, ModelFiles
from oddl_jax.encoders.text_network import POOLINGS
from oddl_jax.errors import OddlError

POOLING_FLAGS = FORMATS["sentence"]["pooling_flags"]
OTHER_SENTENCE_FILES = FORMATS["sentence"]["other_files"]
# E5 was trained with a prefix on every text, and says so only in its model card.
E5_NAMES = re.compile(r"intfloat/(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?", re.IGNORECASE)
E5_PROMPT = "query: "
MODEL_FILE = "config_sentence_transformers.json"
TOKENIZER_OVERRIDES = ("tokenizer_args", "processor_kwargs", "processing_kwargs")
# `transformers` builds these tokenizers' normaliser from tokenizer_config.json. The others ignore its do_lower_case.
BERT_TOKENIZERS = ("bert", "distilbert", "mpnet", "electra")


class SentenceSettings(NamedTuple):
    poolings: tuple[str, ...]
    unit_length: bool
    max_tokens: int
    lower_case: bool
    prompt: str
    keeps_end: bool = False  # of a text that is too long
    normalizer: dict[str, Any] | None = None  # in place of that of tokenizer.json
    most_features: int | None = None


def read(files: ModelFiles, positions: int, prompt: str | None, *, options: bool) -> SentenceSettings:
    """The settings that the model's files declare.

    Args:
        files: the model's.
        positions: the most tokens that the network takes.
        prompt: replaces the model's own.
        options: whether to follow OTHER_SENTENCE_FILES, and all that `_with_options` reads.
    """
    modules = files.json("modules.json", optional=True)
    steps = [_step(module) for module in modules]
    if steps not in ([], ["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise OddlError(
            f"{files.name}: its modules are {', '.join(steps)}; those supported are sentence-transformers' own "
            "Transformer, then Pooling, then Normalize or nothing"
        )
    pooling = files.json(f"{modules[1]['path']}/config.json") if modules else {"pooling_mode": "mean"}
    declared = files.json(MODEL_FILE, optional=True)
    if prompt is None:
        prompt = _declared_prompt(files.name, declared)
    if prompt and not pooling.get("include_prompt", True):
        raise OddlError(f"{files.name}: pooling that leaves out the prompt is not supported")

    sentence = files.json("sentence_bert_config.json", optional=True)
    if not sentence and options:
        files.fetch(OTHER_SENTENCE_FILES)
        sentence = next(filter(None, (files.json(file, optional=True) for file in OTHER_SENTENCE_FILES)), {})
    tokenizer = files.json("tokenizer_config.json", optional=True)
    max_tokens = sentence.get("max_seq_length") or tokenizer.get("model_max_length") or positions
    settings = SentenceSettings(
        poolings=_poolings(files.name, pooling),
        unit_length="Normalize" in steps,
        max_tokens=int(min(max_tokens, positions)),
        lower_case=sentence.get("do_lower_case", False),
        prompt=prompt,
    )
    return _with_options(settings, files, sentence, tokenizer) if options else settings


def _with_options(
    settings: SentenceSettings, files: ModelFiles, sentence: dict[str, Any], tokenizer: dict[str, Any]
) -> SentenceSettings:
    """Adds truncate_dim, and the tokenizer's truncation_side and do_lower_case."""
    if overrides := [key for key in TOKENIZER_OVERRIDES if sentence.get(key)]:
        raise OddlError(f"{files.name}: its sentence_*_config.json sets {overrides[0]}, which is not supported")
    most_features = files.json(MODEL_FILE, optional=True).get("truncate_dim")
    if most_features is not None and (type(most_features) is not int or most_features < 1):
        raise OddlError(f"{files.name}: its truncate_dim must be a whole number above 0, not {most_features!r}")
    definition = files.json("tokenizer.json")
    saved_side = (definition.get("truncation") or {}).get("direction", "Right").lower()
    side = tokenizer.get("truncation_side", saved_side)
    if side not in ("left", "right"):
        raise OddlError(f"{files.name}: its truncation_side must be left or right, not {side!r}")
    normalizer = _declared_normalizer(files, tokenizer)
    return settings._replace(
        keeps_end=side == "left",
        normalizer=None if normalizer == definition.get("normalizer") else normalizer,
        most_features=most_features,
    )


def _declared_normalizer(files: ModelFiles, tokenizer: dict[str, Any]) -> dict[str, Any] | None:
    config = files.json("config.json")
    name = tokenizer.get("tokenizer_class") or config.get("tokenizer_class") or config["model_type"]
    family = name.lower().removesuffix("fast").removesuffix("tokenizer")
    if "do_lower_case" not in tokenizer or family not in BERT_TOKENIZERS:
        return None
    return {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": tokenizer.get("tokenize_chinese_chars", True),
        "strip_accents": tokenizer.get("strip_accents"),
        "lowercase": bool(tokenizer["do_lower_case"]),
    }


def _step(module: dict[str, Any]) -> str:
    path = module["type"]
    return path.rpartition(".")[2] if path.startswith("sentence_transformers.") else path


def _poolings(model: str, declared: dict[str, Any]) -> tuple[str, ...]:
    modes = declared.get("pooling_mode") or [mode for flag, mode in POOLING_FLAGS.items() if declared.get(flag)]
    poolings = (modes,) if isinstance(modes, str) else tuple(modes)
    if not poolings or not set(poolings) <= set(POOLINGS):
        raise OddlError(f"{model}: it pools by {list(poolings)}; the poolings supported are {', '.join(POOLINGS)}")
    return poolings


def _declared_prompt(model: str, declared: dict[str, Any]) -> str:
    if default := declared.get("default_prompt_name"):
        return declared["prompts"][default]
    return E5_PROMPT if E5_NAMES.fullmatch(model) else ""
