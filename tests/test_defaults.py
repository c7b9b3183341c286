"""Right results under default settings, whatever the frequencies, units and order of a user's rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, long, oddl, results
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss

import oddl_jax
from oddl_jax import DriftClassifier, DriftRegressor, OddlError, OnlineClassifier, parts

QUICK = {"gate.filters": 32, "expert.width": 32, "expert.vae_width": 16, "expert.latents": 2}


def normal(count, width, seed):
    return np.random.default_rng(seed).normal(size=(count, width))


def classifier(method, **arguments):
    """`class_experts` is `oddl_plus` on an encoder's features, and `networks` is that with neural experts."""
    settings = QUICK | arguments.pop("settings", {})
    if method == "class_experts":
        return OnlineClassifier(settings=settings, encoder=lambda x: np.column_stack([x, np.ones(len(x))]), **arguments)
    if method == "networks":
        return OnlineClassifier(settings=settings | {"mixture.experts": "networks"}, **arguments)
    return OnlineClassifier(method, settings=settings, **arguments)


def rare_classes(count):
    """Three classes of about 88%, 9% and 3%."""
    x = normal(count, 5, seed=0)
    logits = np.column_stack([0 * x[:, 0], 1.5 * x[:, 0] - 3, 1.5 * x[:, 1] - 4.5])
    return x, (logits + np.random.default_rng(1).gumbel(size=logits.shape)).argmax(1)


@pytest.mark.long
@pytest.mark.parametrize("method", ["ridge", "oddl_plus", "networks", "class_experts", "replay", "gdumb"])
@pytest.mark.thorough("gdumb", "class_experts")
def test_probabilities_follow_the_stream_unless_classes_are_to_count_equally(method):
    x, y = rare_classes(10_000)
    train, test = (x[:5000], y[:5000]), (x[5000:], y[5000:])
    settings = {"gdumb.updates": 300} if method == "gdumb" else {}
    model = classifier(method, settings=settings).fit(*train)
    probabilities = model.predict_proba(test[0])
    np.testing.assert_allclose(probabilities.mean(0), np.bincount(y) / len(y), atol=0.025)
    best = log_loss(test[1], LogisticRegression().fit(*train).predict_proba(test[0]))
    assert log_loss(test[1], probabilities) < 1.15 * best
    balanced = classifier(method, class_weight="balanced", settings=settings).fit(*train)
    plain, fair = (balanced_accuracy_score(test[1], each.predict(test[0])) for each in (model, balanced))
    assert fair > plain + 0.1


@pytest.mark.long
def test_a_drift_classifier_can_weigh_classes_equally():
    x, y = rare_classes(3000)
    scores = []
    for weight in ("none", "balanced"):
        model = DriftClassifier(settings={"stream.class_weight": weight})
        model.learn_many(x[:2000], y[:2000])
        scores.append(balanced_accuracy_score(y[2000:], model.predict_many(x[2000:])))
    assert scores[1] > scores[0] + 0.1


def test_class_weights_are_checked_and_the_benchmarks_ask_for_them():
    with pytest.raises(OddlError, match="class_weight"):
        OnlineClassifier(class_weight="even").fit(*rare_classes(20))
    with pytest.warns(UserWarning, match="keeps the rule of its paper"):
        OnlineClassifier("er_ace", settings=SMALL, class_weight="balanced").fit(*rare_classes(5))
    for name in ("split_digits", "split_mnist", "split_fashion", "split_cifar100", "split_banking77"):
        assert oddl_jax.get_config(name).stream.class_weight == "balanced"


@pytest.mark.long
@pytest.mark.parametrize(
    "method, width",
    [("class_experts", 32), *((method, width) for method in ("class_experts", "ridge") for width in (1, 64, 130)),
     ("oddl_plus", 3)],
)  # fmt: skip
@pytest.mark.thorough("class_experts-1", "class_experts-64", "class_experts-130", "ridge-64", "ridge-130")
def test_probabilities_are_finite_for_any_number_of_classes_and_rows(method, width):
    random = np.random.default_rng(width)
    for classes, rows, spread in [(1, 1, 1), (2, 2, 1), (3, 40, 0), (10, 11, 1), (10, 300, 1e-4), (10, 1200, 1)]:
        y = np.arange(rows) % classes
        x = 10 + 3 * random.normal(size=(classes, width))[y] + spread * random.normal(size=(rows, width))
        model = classifier(method).fit(x, y)
        np.testing.assert_allclose(model.predict_proba(np.vstack([x, 0 * x, 1e9 * x])).sum(1), 1, rtol=1e-5)
        assert width < 32 or rows < 40 or model.score(x, y) > 0.95


def test_a_probability_that_is_not_finite_is_an_error(tmp_path, own_method):
    def build(config, spec):
        def predict(live, x):
            return parts.Prediction(jnp.full((len(x), spec.num_classes), jnp.nan))

        return parts.Learner(lambda key: parts.State(key), lambda live, batch: (live, parts.Info(False, {})), predict)

    x, y = rare_classes(30)
    with pytest.raises(OddlError, match="NaN"):
        OnlineClassifier(own_method(build)).fit(x, y).predict(x)
    config = oddl_jax.get_config("drift", {"method": own_method(build, drift=True)})
    with pytest.raises(OddlError, match="NaN"):
        oddl_jax.train(config, tmp_path, data=(x, y), quiet=True)


@pytest.mark.parametrize(
    "config, method", [("custom", "ridge"), long("split_cifar10", "ridge"), long("custom", "er_aug")]
)
def test_a_users_images_are_not_mirrored(config, method, tmp_path):
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 900)
    images = random.integers(0, 60, (len(y), 12, 12, 3), dtype="uint8")
    images[y == 0, 3:9, 2:5, 0] = images[y == 1, 3:9, 7:10, 0] = 255
    data = {"x_train": images[:700], "y_train": y[:700], "x_test": images[700:], "y_test": y[700:]}
    changes = {"method": method, "gate.filters": 8, "run.evaluations": 0}
    assert oddl_jax.train(oddl_jax.get_config(config, changes), tmp_path, data=data, quiet=True)["accuracy"] > 97


@pytest.mark.parametrize("change", ["brightness", "colour cast", "contrast"])
def test_the_gate_sees_what_the_normalisation_of_its_patches_removes(change):
    y = np.arange(400) % 2
    grey = np.kron(np.random.default_rng(0).normal(size=(400, 4, 4, 1)), np.ones((1, 3, 3, 3)))
    is_changed = y[:, None, None, None]
    changed = {
        "brightness": 60 * is_changed,
        "colour cast": [30, 0, 0] * is_changed,
        "contrast": 25 * grey * is_changed,
    }
    images = (100 + 15 * grey + changed[change]).clip(0, 255).astype("uint8")
    model = classifier("ridge", settings={"gate.filters": 8}).fit(images[:200], y[:200])
    assert model.score(images[200:], y[200:]) > 0.9


def sorted_table(kind, each, seed):
    y = np.repeat(np.arange(4), each)
    x = normal(len(y), 5, seed)
    x[:, 1] += 6 * (y == 0) if kind == "blank" else 5 * y
    first = {"constant": 0, "grows": x[:, 0], "blank": np.nan, "offset": 1.7e9 + x[:, 0]}[kind]
    later = {"constant": 900 + 300 * x[:, 0], "grows": 1e4 * x[:, 0], "blank": 0.001 * (x[:, 0] + 5 * y)}
    x[:, 0] = np.where(y == 0, first, later.get(kind, first))
    if kind == "offset":
        x[:, 1] += 1.7e9
    return x, y


@pytest.mark.parametrize("kind", ["constant", "grows", "blank", "offset"])
@pytest.mark.parametrize("method", ["ridge", "replay", long("oddl_plus")])
def test_a_feature_that_changes_after_the_first_class_neither_swamps_the_others_nor_is_lost(method, kind):
    x, y = sorted_table(kind, 1500, seed=0)
    model = classifier(method)
    for rows in np.array_split(np.arange(len(y)), 7):
        model.partial_fit(x[rows], y[rows])
    assert model.score(*sorted_table(kind, 300, seed=1)) > (0.9 if method == "replay" else 0.955)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["constant", "grows", "blank"])
def test_the_gate_is_rescaled_when_its_sample_no_longer_holds_every_row(kind, monkeypatch):
    monkeypatch.setattr("oddl_jax.members.intake.MOST_SAMPLE_ROWS", 2000)
    model = classifier("ridge", settings={"gate.filters": 31}).fit(*sorted_table(kind, 4000, seed=0))
    assert model.score(*sorted_table(kind, 300, seed=1)) > 0.96


@pytest.mark.parametrize("suffix", ["csv", long("npz")])
def test_an_offset_survives_files_checkpoints_and_continuing(suffix, tmp_path):
    x, y = sorted_table("offset", 200, seed=0)
    pd.DataFrame(x).add_prefix("x").assign(label=y).to_csv(tmp_path / "rows.csv", index=False)
    np.savez(tmp_path / "rows.npz", x_train=x, y_train=y)
    data = f"--data={tmp_path}/rows.{suffix}"
    flags = ["--method=ridge", "--set=gate.filters=32", "--set=stream.order=shuffled", "--set=stream.validation=0.2"]
    assert oddl("train", data, *flags, f"--workdir={tmp_path}/first") == 0
    assert results(tmp_path / "first")["accuracy"] > 85
    assert oddl("train", data, f"--continue_from={tmp_path}/first", f"--workdir={tmp_path}/second") == 0
    assert oddl("predict", data, f"--workdir={tmp_path}/second", f"--output={tmp_path}/p.csv") == 0
    assert np.mean(pd.read_csv(tmp_path / "p.csv")["prediction"] == y) > 0.96


@pytest.mark.long
def test_generated_rows_and_traced_predictions_are_in_the_users_units():
    x, y = sorted_table("offset", 100, seed=0)
    x[:, :2] += 1e5 - 1.7e9
    model = OnlineClassifier(settings=SMALL | {"mixture.experts": "networks"}).fit(x, y).model_
    assert np.abs(model.sample(9)[:, 0] - 1e5).max() < 10 and np.abs(model.reconstruct(x) - x).mean() < 3
    np.testing.assert_allclose(jax.jit(model.predict_proba)(x), model.predict_proba(x), atol=0.05)


def test_a_wild_first_value_does_not_become_the_origin():
    model = DriftClassifier()
    model.learn_one({"a": 1e15}, False)
    right = []
    for (a,) in normal(400, 1, seed=0).tolist():
        right.append(model.predict_one({"a": a}) == (a > 0))
        model.learn_one({"a": a}, a > 0)
    assert np.mean(right[-200:]) > 0.95


JUMPS = {"sentinel": (999999999, 0, 1), "small": (99999, 0, 0.001), "zeros": (0, 1.7e9, 10)}


def jumping(kind, constant_rows, count):
    """The feature `a` is constant at first, and then decides the label, far from that constant."""
    constant, centre, spread = JUMPS[kind]
    signal, noise = normal(count, 2, seed=0).T
    is_first = np.arange(count) < constant_rows
    x = pd.DataFrame({"a": np.where(is_first, constant, centre + spread * signal), "z": noise})
    return x, np.where(is_first, "first", np.where(signal > 0, "high", "low"))


def accuracy_row_by_row(model, rows, labels):
    right = []
    for row, label in zip(rows, labels, strict=True):
        right.append(model.predict_one(row) == label)
        model.learn_one(row, label)
    return np.mean(right[-200:])


def reloaded(model, folder):
    model.save(folder)
    return type(model).load(folder)


@pytest.mark.parametrize("cuts", [[20], [20, 21, 22]])
@pytest.mark.parametrize("kind", JUMPS)
def test_a_constant_at_the_start_does_not_fix_the_origin(kind, cuts):
    x, y = jumping(kind, 20, 1500)
    model = classifier("ridge")
    for rows in np.array_split(np.arange(1200), cuts):
        model.partial_fit(x.iloc[rows], y[rows])
    assert model.score(x[1200:], y[1200:]) > 0.93
    assert model.score(x[:20], y[:20]) > 0.9


@pytest.mark.parametrize("later", [[999999999, 0.25, -0.5], [2e7, 5e8, 3e5]])
def test_one_far_value_moves_an_origin_only_until_the_next_value(later):
    model = classifier("ridge").fit([[0.0, 0.0], [0.0, 1.0]], [0, 1])
    for value in later:
        model.partial_fit([[value, 0.0]], [0])
    x = np.column_stack([[0, *later], np.zeros(4)])
    np.testing.assert_array_equal(model.model_.origins.centre(x), x.astype(np.float32))


@pytest.mark.long
def test_a_moved_origin_survives_a_long_file_continuing_and_jit(tmp_path):
    x, y = jumping("sentinel", 12_000, 14_000)
    flags = ["--method=ridge", "--set=gate.filters=32"]
    for name, rows in (("whole", slice(None)), ("first", slice(300)), ("second", slice(12_000, None))):
        x.assign(label=y)[rows].to_csv(tmp_path / f"{name}.csv", index=False)
        flags = [f"--continue_from={tmp_path}/first"] if name == "second" else flags
        assert oddl("train", f"--data={tmp_path}/{name}.csv", f"--workdir={tmp_path}/{name}", *flags) == 0
    x, y = x[11_700:].to_numpy(), y[11_700:]
    for name in ("whole", "second"):
        model = oddl_jax.load(tmp_path / name)
        assert np.mean(model.predict(x) == y) > 0.95
        np.testing.assert_allclose(jax.jit(model.predict_proba)(x), model.predict_proba(x), atol=0.01)


@pytest.mark.parametrize("kind", ["sentinel", long("zeros")])
def test_the_first_value_of_a_late_key_does_not_fix_its_origin(kind, tmp_path):
    x, y = jumping(kind, 1, 600)
    model = DriftClassifier()
    model.learn_one({"z": 0.5}, "low")
    rows = x.to_dict("records")
    for row, label in zip(rows[:2], y[:2], strict=True):
        model = reloaded(model, tmp_path)
        model.learn_one(row, label)
    assert accuracy_row_by_row(reloaded(model, tmp_path), rows[2:], y[2:]) > 0.93


@pytest.mark.long
def test_a_sparse_key_keeps_its_offset(tmp_path):
    x, y = jumping("zeros", 0, 700)
    rows = [{f"word {row % 9}": 1} | ({"meter": a} if row >= 50 else {}) for row, a in enumerate(x["a"])]
    model = DriftClassifier()
    model.learn_many(rows[:50], y[:50])
    assert accuracy_row_by_row(reloaded(model, tmp_path), rows[50:], y[50:]) > 0.9


def turning(kind, first, first_rows, count):
    """The column `a` holds `first`, and then values of another kind, which decide the label."""
    random = np.random.default_rng(0)
    signal, noise = normal(count, 2, seed=0).T
    words = ["the", "item", "order", "was", "very", "and", "quite", "shop", "box"]
    make = {
        "number": float,
        "category": lambda value: "up" if value > 0 else "down",
        "text": lambda value: " ".join([*random.choice(words, 6), "great" if value > 0 else "awful"]),
        "date": lambda value: f"2024-03-{random.integers(1, 29):02}T{15 if value > 0 else 3:02}:00:00",
    }[kind]
    values = [first] * first_rows + [make(value) for value in signal[first_rows:]]
    return [{"a": a, "z": z} for a, z in zip(values, noise.tolist(), strict=True)], signal > 0


TURNS = [("number", "unknown"), ("category", np.nan), long("text", "no comment"), long("date", "never")]


@pytest.mark.parametrize("kind, first", [*TURNS, long("text", None)])
def test_the_first_piece_does_not_fix_a_columns_kind(kind, first, tmp_path):
    rows, y = turning(kind, first, 100, 1500)
    model = reloaded(classifier("ridge").fit(pd.DataFrame(rows[:100]), y[:100]), tmp_path)
    model.partial_fit(pd.DataFrame(rows[100:1200]), y[100:1200])
    assert reloaded(model, tmp_path).score(pd.DataFrame(rows[1200:]), y[1200:]) > 0.93
    assert model.model_.preprocessor.table.features["a"][0]["kind"] == kind
    with pytest.raises(OddlError, match="needs 'a'"):
        model.predict(pd.DataFrame(rows)[["z"]])


@pytest.mark.long
@pytest.mark.parametrize("kind, first", TURNS)
@pytest.mark.thorough("category-nan", "text-no comment", "date-never")
def test_the_first_file_does_not_fix_a_columns_kind(kind, first, tmp_path):
    rows, y = turning(kind, first, 100, 1500)
    for name, part in (("first", slice(100)), ("second", slice(100, 1200))):
        pd.DataFrame(rows[part]).assign(label=y[part]).to_csv(tmp_path / f"{name}.csv", index=False)
        flags = (
            ["--method=ridge", "--set=gate.filters=32"] if name == "first" else [f"--continue_from={tmp_path}/first"]
        )
        for _ in range(2):  # the same command finds the same run
            assert oddl("train", f"--data={tmp_path}/{name}.csv", f"--workdir={tmp_path}/{name}", *flags) == 0
    model = oddl_jax.load(tmp_path / "second")
    assert np.mean(model.predict(rows[1200:]) == y[1200:]) > 0.93
    assert model.preprocessor.table.features["a"][0]["kind"] == kind


@pytest.mark.long
@pytest.mark.parametrize("kind, first, is_loaded", [("number", "unknown", False), ("text", "ok", True)])
@pytest.mark.thorough("text-ok-True")
def test_the_first_value_does_not_fix_a_keys_kind(kind, first, is_loaded, tmp_path):
    rows, y = turning(kind, first, 1, 600)
    model = DriftClassifier()
    model.learn_one(rows[0], y[0])
    assert accuracy_row_by_row(reloaded(model, tmp_path) if is_loaded else model, rows[1:], y[1:]) > 0.9


def test_a_category_that_a_setting_names_stays_one():
    rows, y = turning("number", "unknown", 5, 40)
    model = classifier("ridge", settings={"stream.categorical": "a"}).fit(rows[:5], y[:5]).partial_fit(rows[5:], y[5:])
    assert model.model_.preprocessor.table.features["a"][0]["kind"] == "category"


@pytest.mark.parametrize("interface", ["frames", "dicts"])
def test_words_are_refused_once_a_blank_column_has_held_a_number(interface):
    model = classifier("ridge") if interface == "frames" else DriftClassifier()

    def learn(value):
        row = {"a": value, "z": 0.5}
        return model.partial_fit(pd.DataFrame([row]), [0]) if interface == "frames" else model.learn_one(row, 0)

    for value in (np.nan, np.nan, 1.5):
        learn(value)
    with pytest.raises(OddlError, match="must be a number"):
        learn("word")


@pytest.mark.parametrize(
    "labels, classes",
    [
        (["None", "NA", "", None, "Mild"], {"None", "NA", "Mild"}),
        ([0, "NA", "None", 1], {0, 1}),
        (["NA", 0, 1], {0, 1}),
    ],
)
def test_none_and_na_are_classes_unless_the_labels_are_numbers(labels, classes):
    model = DriftClassifier()
    for label in labels:
        model.learn_one({"a": 0.5}, label)
    assert set(model.predict_proba_one({"a": 0.5})) == classes


def towns(each, seed):
    town = np.repeat(np.arange(100), each)
    frame = pd.DataFrame({"town": [f"town {number}" for number in town], "z": normal(len(town), 1, seed)[:, 0]})
    return frame, np.random.default_rng(7).integers(0, 3, 100)[town]


@pytest.mark.parametrize("settings", [{}, {"gate.rescale": False}])
@pytest.mark.long
def test_categories_that_come_late_get_features_of_their_own(settings):
    x, y = towns(30, seed=0)
    model = classifier("ridge", settings={"gate.filters": 64} | settings)
    for rows in np.array_split(np.arange(len(y)), [300, 1100, 2000]):
        model.partial_fit(x.iloc[rows], y[rows])
    assert model.score(*towns(3, seed=1)) > 0.99


@pytest.mark.long
@pytest.mark.thorough
def test_a_continued_run_makes_room_for_new_categories(tmp_path):
    x, y = towns(30, seed=0)
    for name, rows in (("first", slice(300)), ("second", slice(300, None))):
        x.assign(label=y)[rows].to_csv(tmp_path / f"{name}.csv", index=False)
        flags = ["--method=oddl_plus"] if name == "first" else [f"--continue_from={tmp_path}/first"]
        for _ in range(2):  # the same command finds the same run
            assert oddl("train", f"--data={tmp_path}/{name}.csv", f"--workdir={tmp_path}/{name}", *flags) == 0
    x, y = towns(3, seed=1)
    assert np.mean(oddl_jax.load(tmp_path / "second").predict(x) == y) > 0.99


@pytest.mark.long
@pytest.mark.parametrize("method", ["mdl_mixture", "mdl_passive", "mdl_active"])
@pytest.mark.thorough("mdl_active", "mdl_passive")
def test_a_new_key_erases_nothing_and_is_learned_alike_after_a_save(method, tmp_path):
    old = pd.DataFrame(normal(2500, 2, seed=0), columns=["a", "b"])
    model = DriftClassifier(method)
    model.learn_many(old, np.where(old["a"] < 0, "other", np.where(old.index < 300, "early", "late")))
    model.save(tmp_path)
    before = model.predict_proba_many(old[:50])
    rows = pd.DataFrame(normal(900, 3, seed=1), columns=["a", "b", "c"]).to_dict("records")
    answers = []
    for each in (model, DriftClassifier.load(tmp_path)):
        each.learn_one({"a": 1.0, "b": 0.0, "c": 3.2}, "late")
        after = each.predict_proba_many(old[:50])
        assert list(after) == list(before) and (after - before).abs().mean().max() < 0.05
        answers.append([])
        for row in rows:
            answers[-1].append(each.predict_one(row))
            each.learn_one(row, "late" if row["c"] > 0 else "other")
    assert answers[0] == answers[1]
    is_right = [(said == "late") == (row["c"] > 0) for said, row in zip(answers[0], rows, strict=True)]
    assert np.mean(is_right[-300:]) > (0.95 if method == "mdl_mixture" else 0.65)  # prototypes move slowly
    model.save(tmp_path)
    pd.testing.assert_frame_equal(*(each.predict_proba_many(rows) for each in (model, DriftClassifier.load(tmp_path))))


@pytest.mark.long
def test_a_regressor_keeps_what_it_learned_and_uses_new_keys():
    x = pd.DataFrame(normal(3000, 3, seed=0), columns=["a", "b", "c"])
    model = DriftRegressor()
    model.learn_many(x[["a", "b"]][:2100], 5 * x["a"][:2100])
    model.learn_one({"a": 0.0, "b": 0.0, "c": 0.3, "site": "north"}, 0.0)
    assert np.abs(model.predict_many(x[["a", "b"]]) - 5 * x["a"]).mean() < 0.1
    y = 5 * x["a"] + 3 * x["c"]
    model.learn_many(x[2100:], y[2100:])
    assert np.abs(model.predict_many(x[:300]) - y[:300]).mean() < 0.4
