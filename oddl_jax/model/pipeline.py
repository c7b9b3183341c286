"""The parts of a model, and how encoded rows pass through them. It is for the package's own interfaces."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence, Sized
from typing import Any, Self

import numpy as np

from oddl_jax import forks
from oddl_jax.changes.monitor import Alert, Monitor
from oddl_jax.core.batch import WeightedRows
from oddl_jax.core.learner import Learner, Prediction
from oddl_jax.core.spec import Spec
from oddl_jax.data.preprocessing.centring import Origins
from oddl_jax.data.preprocessing.frames import as_rows
from oddl_jax.data.preprocessing.labels import FIRST_CLASS_CAPACITY
from oddl_jax.data.preprocessing.preprocessor import Preprocessor
from oddl_jax.data.preprocessing.vectorizer import feature_names
from oddl_jax.data.stream import Schema
from oddl_jax.encoders.choice import EncoderChoice, with_trainable_encoder
from oddl_jax.errors import OddlError
from oddl_jax.kernels.chunks import CHUNK
from oddl_jax.model import corrections
from oddl_jax.model.decision import Decision
from oddl_jax.model.predictor import Predictor
from oddl_jax.model.targets import Classes, Target, target_of
from oddl_jax.model.trainer import Progress, Trainer
from oddl_jax.model.weights import Weighting
from oddl_jax.settings.config import Config
from oddl_jax.settings.presets import reading_of

MOST_SUMMED = 1_000_000


def check_lengths(rows: Sized, labels: Sized) -> None:
    if len(rows) != len(labels):
        raise OddlError(f"{len(rows)} rows and {len(labels)} labels")


@dataclasses.dataclass(eq=False, repr=False)
class Pipeline:
    """A preprocessor, a target and a learner's state. `Model` adds the methods for users."""

    config: Config
    preprocessor: Preprocessor
    target: Target
    origins: Origins
    trainer: Trainer
    monitor: Monitor | None
    weighting: Weighting = dataclasses.field(default_factory=Weighting)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def start(
        cls,
        config: Config,
        schema: Schema,
        choice: EncoderChoice | None,
        spec: Spec | None = None,
        learner: Learner | None = None,
    ) -> Self:
        """A model that has learned nothing. `learner` is that of the config and the spec, if it has been built.

        By default the spec comes from `schema`, with room for the first few classes.
        """
        if spec is None:
            schema = dataclasses.replace(schema, regression=config.stream.task == "regression")
            spec = with_trainable_encoder(schema.spec(FIRST_CLASS_CAPACITY), schema.encoder, choice)
        sketches = () if schema.encoder else spec.pretrained
        uncentred = np.flatnonzero(spec.is_input | spec.lies_in(sketches))
        return cls(
            config,
            Preprocessor(schema, reading_of(config), choice),
            target_of(schema, has_classes=spec.num_classes > 0),
            Origins.start(0 if spec.is_image else spec.size, spec.regression, fixed=uncentred),
            Trainer.start(config, spec, learner),
            Monitor.start(spec.without_inputs.size) if config.stream.is_prequential else None,
        )

    @property
    def schema(self) -> Schema:
        return dataclasses.replace(self.preprocessor.schema, labels=list(self.target.labels))

    @forks.checked_property
    def predictor(self) -> Predictor:
        return Predictor(self.trainer)

    def encoded(self, x: Any) -> np.ndarray:
        return self.preprocessor.transform(as_rows(x))

    def answers(self, x: Any, decision: Decision) -> np.ndarray:
        """`predict`, by this decision."""
        return self.target.answers(self.predict_rows(self.encoded(x)), decision)

    def changes(self, first_row: int = 0) -> list[Alert]:
        """The alerts from this row of the monitor's on, with rows numbered from there."""
        if self.monitor is None:
            return []
        return self.monitor.changes(feature_names(self.schema), first_row, self.target.labels)

    def continued(self, preprocessor: Preprocessor, target: Target) -> Self:
        """An independent copy. Its preprocessor may have appended features, and its target classes."""
        monitor = self.monitor and self.monitor.copy()
        model = dataclasses.replace(
            self, preprocessor=preprocessor, target=target, trainer=self.trainer.copy(), monitor=monitor
        )
        if len(blank := preprocessor.table.blank[self.trainer.spec.size :]):
            model.trainer.add_features(blank, preprocessor.schema.spec(0).words)
            spec = model.trainer.spec
            model.origins = self.origins.with_features(blank, fixed=np.flatnonzero(spec.is_input))
            if monitor and spec.added > self.trainer.spec.added:
                model.monitor = monitor.restarted(spec.without_inputs.size)
        return model

    def prepared(
        self, x: Any, y: np.ndarray, chosen: Any = slice(None), new_columns: bool = False
    ) -> tuple[Self, np.ndarray, np.ndarray]:
        """A copy that has room for x and y, and both encoded for its `learn_rows`. Bad input is refused here."""
        preprocessor, rows = self.preprocessor.extended(as_rows(x), self.trainer.samples_seen if new_columns else None)
        check_lengths(rows, y)
        target, labels = self.target.extended(y[chosen])
        return self.continued(preprocessor, target), rows[chosen], labels

    def learn_rows(self, rows: np.ndarray, labels: np.ndarray, copies: np.ndarray | None = None) -> Iterator[Progress]:
        """Learns encoded rows in place. At each yield the model is consistent, and can be saved or predict."""
        self.origins = self.origins.after(rows, labels)
        if self.origins.target_shift:
            labels = labels - self.origins.target_shift
        vars(self).pop("predictor", None)
        for progress in self.trainer.learn(self.origins.centre(rows), labels, copies):
            if self.monitor and progress.predictions is not None:
                arrivals = self.monitor.rows + np.arange(progress.rows) + self.config.stream.label_delay
                x = self.trainer.spec.features_of(progress.x)
                self.monitor.see_inputs(x)
                self.monitor.see_outcomes(x, progress.labels, progress.predictions, arrivals, progress.probabilities)
            yield progress
            vars(self).pop("predictor", None)

    def learn_weighted(self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        """Learns encoded rows in place. Each counts as `weights` rows, or on a drift stream relative to the first."""
        copies = None
        if self.config.stream.is_prequential:
            self.weighting, copies = self.weighting.copies_in_stream(weights, labels, self.trainer.samples_seen)
        elif self.trainer.learner.weighted_step is None:
            self.weighting, repeats = self.weighting.copies(weights, labels)
            if not repeats.all():  # a class may have no copy at all
                self.trainer.make_room(labels)
            rows, labels = rows.repeat(repeats, 0), labels.repeat(repeats)
        elif (weights != 1).any():
            if weights.max() > MOST_SUMMED:
                raise OddlError(f"a weight makes one row count as {weights.max():g}, and the limit is {MOST_SUMMED:,}")
            self.origins = self.origins.after(rows, labels)
            vars(self).pop("predictor", None)
            self.trainer.learn_weighted(self.weighted_rows(rows, labels, weights))
            return
        collections.deque(self.learn_rows(rows, labels, copies), maxlen=0)

    def weighted_rows(self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> WeightedRows:
        """Those encoded rows that have a class and a weight, as the learner takes them."""
        weighted = WeightedRows(self.origins.centre(rows), labels.astype(np.int32), weights.astype(np.float32))
        return weighted.take((weighted.y >= 0) & (weighted.weights > 0))

    def forget_rows(self, rows: np.ndarray, labels: np.ndarray, names: Sequence[Any], weights: np.ndarray) -> Self:
        """`forget` for encoded rows. `names` are the model's labels, then any others that the rows have."""
        weighted = self.weighted_rows(rows, labels, weights)
        known = list(self.target.labels)
        corrections.class_numbers(known, [names[number] for number in np.unique(weighted.y)])
        return self.corrected(*corrections.forget(self.trainer, known, weighted))

    def corrected(self, trainer: Trainer, labels: list[Any]) -> Self:
        """A copy with another trainer, whose class numbers stand for `labels`."""
        target = Classes(labels) if labels else self.target
        return dataclasses.replace(self, target=target, trainer=trainer, monitor=self.monitor and self.monitor.copy())

    def predict_rows(self, rows: np.ndarray, chunk: int = CHUNK, *, with_novelty: bool = False) -> Prediction:
        """The learner's whole prediction for encoded rows, with numbers in the target's own units."""
        prediction = self.predictor.predict(self.origins.centre(rows), chunk, with_novelty=with_novelty)
        if prediction.numbers is None or not self.origins.target_shift:
            return prediction
        return prediction._replace(numbers=prediction.numbers.astype(float) + self.origins.target_shift)
