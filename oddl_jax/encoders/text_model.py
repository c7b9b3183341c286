"""A pretrained text model: its tokenizer, its weights, and its batches."""

import functools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from oddl_jax.encoders import packing, sentence_settings
from oddl_jax.encoders.encoder import Computed
from oddl_jax.encoders.model_files import FORMATS, ModelFiles
from oddl_jax.encoders.text_network import TextTransformer
from oddl_jax.encoders.transformer import Layout
from oddl_jax.encoders.weights import Parameters, PretrainedModel, Weights
from oddl_jax.errors import OddlError

CPU_BATCH_TOKENS = 512
ACCELERATOR_BATCH_TOKENS = 16384
TOKENIZED_AT_ONCE = 64
MOST_CHARACTERS_PER_TOKEN = 100  # a tokenizer reads a whole text before it truncates, however long


class Tokens(NamedTuple):
    ids: np.ndarray
    truncated: bool


class TextModel(PretrainedModel):
    kind = "text"

    def __init__(
        self, files: ModelFiles, config: dict[str, Any], precision: str, prompt: str | None, options: bool
    ) -> None:
        self._architecture = architecture = FORMATS["text"][config["model_type"]]
        config = {architecture.get("config_keys", {}).get(key, key): value for key, value in config.items()}
        if config.get("position_embedding_type", "absolute") != "absolute" or config.get("is_decoder"):
            raise OddlError(f"{files.name}: decoders, and positions that are not absolute, are not supported")
        self._first_position = config.get("pad_token_id", 1) + 1 if architecture["positions_follow_padding"] else 0
        positions = config["max_position_embeddings"] - self._first_position
        self.settings = sentence_settings.read(files, positions, prompt, options=options)
        self.has_options = self.settings != sentence_settings.read(files, positions, prompt, options=False)
        self.prompt = self.settings.prompt
        self._tokenizer_json = files.read("tokenizer.json")
        module = TextTransformer(
            layout=Layout.of(config, precision),
            vocabulary=config["vocab_size"],
            positions=positions,
            relative_attention=config["model_type"] == "mpnet",
            poolings=self.settings.poolings,
            unit_length=self.settings.unit_length,
        )
        pooled_size = module.layout.width * len(self.settings.poolings)
        size = min(pooled_size, self.settings.most_features or pooled_size)
        super().__init__(files, module, size, static_argnums=(4,))

    def compute(self, texts: list[str]) -> Iterator[Computed]:
        tokens = list(self.tokenize(texts, self.settings.max_tokens))
        batch_tokens = CPU_BATCH_TOKENS if jax.default_backend() == "cpu" else ACCELERATOR_BATCH_TOKENS
        for batch in packing.pack([len(text.ids) for text in tokens], self.settings.max_tokens, batch_tokens):
            chosen = [tokens[text] for text in batch.texts]
            yield Computed(batch.texts, self._features(chosen, batch), [text.truncated for text in chosen])

    def _features(self, texts: list[Tokens], batch: packing.Packing) -> np.ndarray:
        ids = np.zeros((batch.room, batch.shape[1]), np.int32)
        lengths, starts = np.zeros((2, batch.room), np.int32)
        starts[: len(texts)] = batch.starts
        for row, text in enumerate(texts):
            ids[row, : len(text.ids)] = text.ids
            lengths[row] = max(len(text.ids), 1)
        return self.run(ids, lengths, starts, batch.shape)[: len(texts)]

    def tokenize(self, texts: list[str], most: int) -> Iterator[Tokens]:
        """At most `most` tokens of each text, which must not exceed the model's own limit."""
        most_characters = MOST_CHARACTERS_PER_TOKEN * self.settings.max_tokens
        part = slice(-most_characters, None) if self.settings.keeps_end else slice(most_characters)
        for start in range(0, len(texts), TOKENIZED_AT_ONCE):
            whole = texts[start : start + TOKENIZED_AT_ONCE]
            prepared = [(self.prompt + text[part]).strip() for text in whole]
            if self.settings.lower_case:
                prepared = [text.lower() for text in prepared]
            for text, encoding in zip(whole, self._tokenizer.encode_batch(prepared), strict=True):
                ids = encoding.ids
                kept = ids if len(ids) <= most else self._shortened(ids, most)
                if max(kept, default=0) >= self.module.vocabulary:  # JAX would silently read the last row instead
                    raise OddlError(f"{self._files.name}: its tokenizer has more tokens than its weights")
                yield Tokens(np.array(kept, np.int32), truncated=len(ids) > most or len(text) > most_characters)

    def _shortened(self, ids: list[int], most: int) -> list[int]:
        """The first and the last token stay, since they open and close the text."""
        return [ids[0], *ids[1 - most :]] if self.settings.keeps_end else [*ids[: most - 1], ids[-1]]

    @functools.cached_property
    def _tokenizer(self) -> Any:
        """Without the padding and truncation that it may have been saved with."""
        import tokenizers

        # One token too many shows that a text is cut.
        truncation = {"max_length": self.settings.max_tokens + 1, "strategy": "LongestFirst", "stride": 0}
        truncation["direction"] = "Left" if self.settings.keeps_end else "Right"
        try:
            definition = json.loads(self._tokenizer_json) | {"padding": None, "truncation": truncation}
            definition["normalizer"] = self.settings.normalizer or definition.get("normalizer")
            loaded: Any = tokenizers.Tokenizer.from_str(json.dumps(definition))
            return loaded.compile() if hasattr(loaded, "compile") else loaded  # since 1.0; Colab has 0.22
        except Exception as error:  # `tokenizers` raises a bare Exception
            raise OddlError(f"{self._files.name}: its tokenizer.json cannot be read ({error})") from None

    def _read_variables(self) -> Parameters:
        architecture = self._architecture
        weights = Weights(self._files, architecture["prefix"])
        positions = weights["embeddings.position_embeddings.weight"][self._first_position :]
        if architecture["has_token_types"]:  # every token of a lone text is of the first type
            positions = positions + weights["embeddings.token_type_embeddings.weight"][0]
        layers = [f"{architecture['layers']}.{index}" for index in range(self.module.layout.depth)]
        parameters = {
            "words": weights["embeddings.word_embeddings.weight"],
            "position_table": positions,
            "norm": weights.norm("embeddings.LayerNorm"),
            "layers": [weights.layer(path, FORMATS["layer_names"][architecture["names"]]) for path in layers],
        }
        if self.module.relative_attention:
            parameters["relative_bias"] = weights["encoder.relative_attention_bias.weight"]
        ids = np.zeros((1, 1), np.int32)
        return weights.placed(parameters, self.module, ids, ids[0] + 1, ids[0], ids.shape)
