"""Texts without an encoder: in any script, of any length, and as a drifting stream."""

import functools
import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import long, oddl
from summing import stored_arrays

import oddl_jax
from oddl_jax import DriftClassifier, OddlError, OnlineClassifier, merge, parts
from oddl_jax.data.preprocessing import ngrams
from oddl_jax.encoders import language
from oddl_jax.kernels import words

LATIN = "abcdefghijklmnopqrstuvwxyz"
THAI = "กขคงจฉชซญดตถทนบปผพฟมยรลวสหอ"
HAN = "天地人山水火木金土日月星风云雨雪花草鸟鱼"
SMALL = {"gate.filters": 8, "memory": 200}
HASHES = [
    1142, 59100, 66777, 75551, 120612, 217220, 283704, 291168, 308274, 318612, 327836, 365031, 423628, 424034,
    443462, 512806,
]  # fmt: skip


def texts(count, letters=LATIN, space=" ", length=6, seed=0, classes=3):
    """Only the end of a text tells its class: its last word, or the last three of a long one."""
    vocabulary = ["".join(word) for word in np.random.default_rng(99).choice(list(letters), (3000, 5))]
    random = np.random.default_rng(seed)
    y = random.permutation(count) % classes
    ends = 3 * y[:, None] + (random.integers(0, 3, (count, 1)) if length < 20 else np.arange(3))
    rows = np.column_stack([random.integers(500, 3000, (count, length - ends.shape[1])), ends])
    return [space.join(vocabulary[word] for word in row) for row in rows], y


def classifier(**settings):
    return OnlineClassifier(settings=SMALL | settings)


@pytest.fixture
def counts_alone(own_method):
    """With balanced classes and no sample, nothing is fitted, so equal counts give equal probabilities."""

    def build(config, spec):
        return parts.combined(config, spec, [parts.words_member(spec)], sample_rows=0)

    return functools.partial(OnlineClassifier, own_method(build, uses=["stream.words"]), class_weight="balanced")


@pytest.mark.core
@pytest.mark.parametrize("script", ["thai", long("latin"), long("han")])
def test_a_list_or_a_column_of_texts_is_learned_in_any_script(script):
    letters, space = {"latin": (LATIN, " "), "thai": (THAI, ""), "han": (HAN, "")}[script]
    (x, y), (test_x, test_y) = texts(150, letters, space), texts(100, letters, space, seed=1)
    from_list = classifier().fit(x, y)
    assert from_list.score(test_x, test_y) > 0.9 and from_list.encoder_ is None
    from_table = classifier().fit(pd.DataFrame({"text": x}), y)
    np.testing.assert_array_equal(from_table.predict_proba(pd.Series(test_x)), from_list.predict_proba(test_x))


@pytest.mark.long
def test_the_end_of_a_long_text_is_read_after_short_texts_and_after_loading(tmp_path):
    model = classifier().fit(*texts(30, length=2))
    model.save(tmp_path / "model")
    model = OnlineClassifier.load(tmp_path / "model").partial_fit(*texts(300, length=300, seed=1))
    model.save(tmp_path / "model")
    assert OnlineClassifier.load(tmp_path / "model").score(*texts(60, length=300, seed=2)) > 0.9


def test_a_text_beyond_the_room_keeps_the_same_ngrams_from_all_over_it():
    parts_of_it = texts(40, length=200)[0]
    whole = ngrams.ngrams_of(" ".join(parts_of_it), "text")
    last = ngrams.ngrams_of(parts_of_it[-1], "text")
    assert len(whole) == ngrams.ROOMS[-1] and np.isin(last[last <= whole.max()], whole).all()


def test_the_hashes_that_stored_models_depend_on_do_not_change():
    assert ngrams.ngrams_of("Añ 天", "text").tolist() == HASHES
    assert ngrams.ngrams_of(" an\u0303  天 ", "text").tolist() == HASHES
    framed = [f" {word} " for word in ("añ", "天")]
    pieces = {word[at : at + size] for word in framed for size in (1, 2, 3, 4) for at in range(len(word) - size + 1)}
    assert sum(bucket % 2 == 0 for bucket in HASHES) == len(pieces) and sum(bucket % 2 for bucket in HASHES) == 3


def test_naive_bayes_matches_its_formula():
    random = np.random.default_rng(0)
    counts = random.poisson(0.4, (30, 3)).astype(float)
    totals = random.uniform(50, 500, (3, 2))
    groups = np.append(random.integers(0, 2, 25), [-1] * 5)
    expected = np.zeros((3, 2))
    for group in (0, 1):
        known = counts[(groups == group) & counts.any(1)]
        rates = known / totals[:, group] * totals[:, group].mean() + words.SMOOTHING[group]
        expected[:, group] = words.SCORE_SCALES[group] * np.log(rates).sum(0) / np.sqrt(len(known))
    np.testing.assert_allclose(words.naive_bayes(counts, totals, groups), expected - expected.max(0), atol=1e-5)


def encoded_rows(classes):
    x, y = texts(24)
    rows = np.stack([np.resize(np.append(ngrams.ngrams_of(text, ""), np.zeros(256)), 256) for text in x])
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    spec = parts.Spec((256,), classes, words=(((0, 256),),))
    return spec, parts.WeightedRows(rows.astype(np.float32), y, weights.astype(np.float32))


@pytest.mark.parametrize("classes", [4, long(1024)])
def test_held_out_counts_are_those_of_a_model_without_the_row(classes):
    spec, rows = encoded_rows(classes)
    member = parts.words_member(spec)
    state = member.learn(member.init(None), rows)
    held_out = member.held_out(member.solve(state, rows), rows)
    for row in (0, 7):
        without = member.solve(member.learn(member.init(None), rows.take(np.arange(24) != row)), rows)
        np.testing.assert_allclose(held_out[row], member.scores(without, rows.x[[row]])[0], atol=1e-4)
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(state)) < 2**26 + 2**14


def test_tfidf_matches_ridge_regression_and_its_leave_one_out_outputs():
    spec, rows = encoded_rows(4)
    member = parts.tfidf_member(spec)
    solution = member.solve((), rows)
    buckets = np.unique(rows.x)[1:]
    features = np.stack([np.isin(buckets, row) for row in rows.x]).astype(float)
    features *= 1 + np.log(25 / (1 + features.sum(0)))
    for is_of_kind in (buckets % 2 == 0, buckets % 2 == 1):
        features[:, is_of_kind] /= np.sqrt(2) * np.linalg.norm(features[:, is_of_kind], axis=1, keepdims=True)
    features = np.column_stack([features, np.full(24, 0.1**0.5)])
    targets = np.eye(3)[rows.y] - 1 / 3

    def outputs(weights):
        weighted = features.T * weights
        return features @ np.linalg.solve(weighted @ features + 0.3 * np.eye(len(weighted)), weighted @ targets)

    np.testing.assert_allclose(member.scores(solution, rows.x)[:, :3], outputs(rows.weights), atol=1e-4)
    left_out = outputs(rows.weights * (np.arange(24) != 5))[5]
    left_out[rows.y[5]] *= 8 / 7  # its class is small
    np.testing.assert_allclose(member.held_out(solution, rows)[5, :3], left_out, atol=1e-4)


@pytest.mark.long
def test_counts_do_not_depend_on_order_merging_or_forgetting(counts_alone):
    """The long texts widen the rows, and the many classes fold the table."""
    (short, short_y), (longer, longer_y) = texts(1100), texts(1100, length=30, seed=1, classes=70)
    probes = texts(50, seed=2)[0]
    whole = counts_alone().fit(longer + short, np.append(longer_y, short_y)).predict_proba(probes)
    first = counts_alone().fit(short, short_y)
    merged = merge([first, counts_alone().fit(longer, longer_y)])
    extra = texts(20, seed=3)
    corrected = first.partial_fit(*extra).partial_fit(longer, longer_y).forget(*extra)
    for model in (merged, corrected):
        np.testing.assert_allclose(model.predict_proba(probes), whole, atol=1e-5)


@pytest.mark.long
def test_counts_are_updated_after_each_row_as_a_new_solve_would(counts_alone):
    x, y = texts(640)
    model = counts_alone().fit(x[:600], y[:600])
    for row in range(600, 640):
        model.predict(x[:1])
        model.partial_fit([x[row]], y[[row]])
    np.testing.assert_allclose(model.predict_proba(x), counts_alone().fit(x, y).predict_proba(x), atol=1e-5)


@pytest.mark.long
def test_skipping_the_padding_of_short_texts_changes_no_score(counts_alone, monkeypatch):
    (short, y), (longer, _) = texts(60), texts(3, length=60, seed=1)

    def probabilities():
        return counts_alone().fit(short + longer, [*y, 0, 1, 2]).predict_proba(short + longer)

    found = probabilities()
    monkeypatch.setattr("oddl_jax.members.words.SHORT_TEXT", 10**6)
    np.testing.assert_allclose(found, probabilities(), atol=1e-6)


@pytest.mark.long
def test_forgetting_a_text_leaves_none_of_its_ngrams_in_the_saved_model(tmp_path):
    x, y = texts(150)
    secret = "пароль"
    model = classifier().fit([*x, secret], [*y, 0], sample_weight=[*np.ones(150), 1.3])
    own = np.setdiff1d(ngrams.ngrams_of(secret, "text"), np.concatenate([ngrams.ngrams_of(text, "text") for text in x]))

    def traces():
        model.save(tmp_path / "model")
        arrays = stored_arrays(tmp_path / "model")
        in_rows = sum(np.isin(array, own).sum() for name, array in arrays.items() if name.endswith(("-x", "waiting-0")))
        return in_rows, np.count_nonzero(arrays["live-members-words-cells"].reshape(2**19, -1)[own])

    model.partial_fit(*zip(*[(x[0], y[0])] * 900, strict=True))
    assert traces()[1] == len(own) > 10
    model.forget([secret], [0], sample_weight=[1.3])
    assert traces() == (0, 0)


@pytest.mark.long
def test_a_short_column_is_heard_beside_a_long_one_and_numbers_beside_both():
    def table(seed):
        subjects, kinds = texts(300, length=3, seed=seed, classes=2)
        prices = np.random.default_rng(seed).uniform(0, 100, 300)
        columns = {"subject": subjects, "body": texts(300, length=60, seed=seed + 5)[0], "price": prices}
        return pd.DataFrame(columns | {"shop": ["north", "south"] * 150}), 2 * kinds + (prices > 30)

    assert classifier().fit(*table(0)).score(*table(1)) > 0.93


@pytest.mark.long
def test_a_column_that_proves_to_be_text_later_gets_its_words_read():
    x, y = texts(200, length=40)
    model = classifier().fit(pd.DataFrame({"note": ["none", "none"], "price": [1.0, 2.0]}), [0, 1])
    model.partial_fit(pd.DataFrame({"note": x, "price": 1.0}), y)
    test_x, test_y = texts(100, length=40, seed=1)
    assert model.score(pd.DataFrame({"note": test_x, "price": 1.0}), test_y) > 0.9


@pytest.mark.long
def test_texts_in_an_array_file_are_learned_and_predicted_by_the_commands(tmp_path):
    (x, y), (test_x, test_y) = texts(150), texts(100, seed=1)
    np.savez(tmp_path / "texts.npz", x_train=x, y_train=y, x_test=test_x, y_test=test_y)
    where = [f"--data={tmp_path}/texts.npz", f"--workdir={tmp_path}/run"]
    assert not oddl("train", *where, "--set=gate.filters=8", "--set=run.evaluations=0")
    assert not oddl("predict", *where, f"--output={tmp_path}/labels.csv")
    predicted = pd.read_csv(tmp_path / "labels.csv").iloc[:, 0]
    assert (predicted == test_y).mean() > 0.9 and (oddl_jax.load(tmp_path / "run").predict(test_x) == predicted).all()


def test_what_is_no_text_is_refused(tmp_path):
    (tmp_path / "cat.png").write_bytes(b"")
    with pytest.raises(ValueError, match="need an encoder"):
        classifier().fit([str(tmp_path / "cat.png")] * 2, [0, 1])
    with pytest.raises(OddlError, match="strings, not the int 3"):
        classifier().fit(["a text", 3], [0, 1])


@pytest.mark.long
def test_a_stream_of_texts_is_followed_through_a_change_with_late_labels(tmp_path):
    x, y = texts(900)
    x[300:] = texts(900, length=30)[0][300:]
    y = np.where(np.arange(900) < 450, y, (y + 1) % 3).tolist()
    model = DriftClassifier()
    hits = []
    for row, text in enumerate(x):
        hits.append(model.predict_one({"text": text}) == y[row])
        if row >= 20:
            model.learn_one({"text": x[row - 20]}, y[row - 20])
    assert np.mean(hits[150:450]) > 0.9 and np.mean(hits[750:]) > 0.85
    model.save(tmp_path / "model")
    loaded = DriftClassifier.load(tmp_path / "model").predict_proba_one({"text": x[0]})
    assert loaded == pytest.approx(model.predict_proba_one({"text": x[0]}), abs=1e-5)


ENGLISH = ["my card has not arrived yet, where is it?", "refund", "I would like to close my account today", "thx!"]
GERMAN = ["Meine Karte ist leider noch nicht angekommen", "Ich will mein Konto heute noch kuendigen"]


def test_auto_takes_the_english_encoder_only_for_english():
    pytest.importorskip("py3langid")
    assert language.encoder_for(ENGLISH * 50) == language.encoder_for(["hi"]) == language.FOR_ENGLISH
    for others in (GERMAN, ["อร่อยมาก"], ["天气很好"], list(itertools.chain(ENGLISH * 2, GERMAN))):
        with pytest.warns(UserWarning, match=language.MULTILINGUAL):
            assert language.encoder_for(others) == language.MULTILINGUAL
