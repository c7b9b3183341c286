"""What a user has named as the encoder. It is opened once the data shows what kind of rows there are."""

import dataclasses
import operator
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from oddl_jax.core.spec import Spec
from oddl_jax.encoders import language
from oddl_jax.encoders.encoder import Encoder
from oddl_jax.encoders.functions import function_encoder, function_name
from oddl_jax.errors import OddlError
from oddl_jax.settings.config import Config
from oddl_jax.settings.presets import trains_encoder, with_changes

EncoderLike = str | os.PathLike | Encoder | Callable[[Any], Any]
DEFAULTS = {"image": "facebook/dinov2-small", "text": language.FOR_ENGLISH}
_OPENING = threading.RLock()  # threads that predict at once open one encoder between them


def encoder_name(given: EncoderLike) -> str:
    """What the setting `stream.encoder` says of it."""
    if isinstance(given, Encoder):
        return given.identity["name"]
    if callable(given):
        return function_name(given)
    if not isinstance(given, str | os.PathLike):
        raise OddlError(f"an encoder is a model's name, its folder or a function, not {type(given).__name__}")
    return os.fspath(given)


def with_encoder(config: Config, given: EncoderLike | None) -> Config:
    """The config of a run that is given this encoder in Python."""
    return config if given is None else with_changes(config, {"stream.encoder": encoder_name(given)})


@dataclasses.dataclass(eq=False)
class EncoderChoice:
    """`given` is None for the one that a model was trained with, whose identity is `stored`.

    `input_limits` is for a learner that trains through the encoder: the limit of a `TrainableEncoder`, by kind.
    """

    given: EncoderLike | None
    stored: Mapping[str, Any] | None
    crop: bool = True
    progress: bool | None = None
    input_limits: Mapping[str, int] | None = None
    _opened: Encoder | None = None
    _adapt: Callable[[Encoder], Encoder] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Unlike a pickle, a copy keeps the open encoder, so that nothing is loaded or compiled again."""
        return dataclasses.replace(self)

    def evicting(self) -> Self:
        """A copy whose encoder only removes rows from its cache."""
        return self.adapted(operator.methodcaller("variant", evicts=True))

    def adapted(self, adapt: Callable[[Encoder], Encoder]) -> Self:
        """A copy that gives `adapt` of this one's encoder."""
        return dataclasses.replace(self, _adapt=adapt)

    def suit(self, texts: Sequence[str]) -> None:
        """Settles what "auto" stands for by the language of a new model's texts."""
        if self.given == "auto" and not self.stored:
            self.given = language.encoder_for(texts)

    def open(self, kind: str, example: Any = None) -> Encoder:
        """The encoder for rows of this kind. `example` is a row of an array, which a function takes as it is."""
        opened = self._opened or self._open_once(kind, example)
        if opened.kind != kind and not (opened.kind == "array" and example is not None):
            raise OddlError(f"the encoder {opened.identity['name']} takes {opened.kind}s, and these rows are {kind}s")
        return self._adapt(opened) if self._adapt else opened

    def _open_once(self, kind: str, example: Any) -> Encoder:
        from oddl_jax.encoders.trainable import TrainableEncoder  # these bring JAX, which reading a table does not need

        with _OPENING:
            if self._opened is None:
                encoder = self._open(kind, example)
                if self.stored:
                    encoder.check(self.stored)
                    if limit := self.stored.get("input_limit"):
                        encoder = TrainableEncoder(encoder, limit)
                elif self.input_limits:
                    encoder = TrainableEncoder(encoder, self.input_limits.get(encoder.kind, 0))
                self.stored = encoder.identity
                self._opened = encoder
            return self._opened

    def _open(self, kind: str, example: Any) -> Encoder:
        from oddl_jax.encoders.pretrained import PretrainedEncoder, Request, load_encoder, restore_encoder

        given = self.given
        stored = self.stored
        if isinstance(given, Encoder):
            return given.for_run(stored) if stored else given
        if callable(given):
            is_array = example is not None and kind != "text" and (not stored or stored["kind"] == "array")
            return function_encoder(given, "array", example=example) if is_array else function_encoder(given, kind)
        if stored and given in (None, "auto", stored["name"]):
            return restore_encoder(stored)  # at the revision that it had then
        if kind not in DEFAULTS:
            raise OddlError("a pretrained encoder takes images or texts, and these rows are neither")
        name = DEFAULTS[kind] if given == "auto" else str(given)
        name, _, revision = (name, "", "") if os.path.exists(name) else name.partition("@")
        if stored:
            request = Request(name, revision or None, stored["prompt"], stored.get("crop", True))
            return PretrainedEncoder(request, stored)
        return load_encoder(name, revision or None, crop=self.crop or kind == "text")


def stored_choice(stored: Mapping[str, Any] | None, given: EncoderLike | None) -> EncoderChoice | None:
    """For a model that exists. `given` may name a copy of its encoder, or be its function."""
    if not stored and given:
        raise OddlError("the model was trained without an encoder, so it cannot use one. Train a new model")
    return EncoderChoice(given or None, stored) if stored else None


def new_choice(
    config: Config, given: EncoderLike | None, stored: Mapping[str, Any] | None = None, progress: bool | None = None
) -> EncoderChoice | None:
    """For a run. `stored` is the identity that it began with, if it resumes."""
    settings = config.stream
    if not settings.encoder:
        return None
    limits = {"text": settings.encoder_tokens, "image": settings.encoder_side} if trains_encoder(config) else None
    given = given or settings.encoder
    return EncoderChoice(given, stored, crop=settings.encoder_crop, progress=progress, input_limits=limits)


def with_trainable_encoder(spec: Spec, identity: Mapping[str, Any] | None, choice: EncoderChoice | None) -> Spec:
    """Gives the spec the encoder that its rows carry inputs for, if they carry any."""
    if not spec.inputs:
        return spec
    assert choice is not None and identity is not None
    return dataclasses.replace(spec, encoder=choice.open(identity["kind"]))
