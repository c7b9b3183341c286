"""The runs behind each table and figure of docs/results.md, and the published figures that they are set against."""

from oddl_jax.sweeps.plan import Setup

QUIET = {"run.evaluations": 0}  # no evaluations along the stream: they cost minutes on the larger sets
_LARGE = ("cifar", "imagenet", "permuted")


def setup(config: str, method: str, settings: dict | None = None) -> Setup:
    large = any(word in config for word in _LARGE)
    return Setup(config, method).changed((QUIET if large else {}) | (settings or {}))


def _quoted(configs: str, rows: dict[str, tuple]) -> dict[Setup, float | None]:
    return {
        setup(config, method): figures[column]
        for column, config in enumerate(configs.split())
        for method, figures in rows.items()
    }


# Quoted from Ye and Bors (2025). `replay` stands beside its reservoir or ER row, and `finetune` beside its own.
TABLE2 = _quoted(
    "split_mnist split_cifar10 split_cifar100",
    {
        "finetune": (19.75, 18.55, 3.53),
        "replay": (92.16, 42.48, 19.57),
        "oddl": (94.85, 51.48, 26.20),
        "oddl_s": (95.75, 52.69, 27.21),
        "oddl_s2": (96.15, 53.68, 29.62),
        "shuffled": (None, None, None),
    },
)
TABLE2 |= {
    setup("split_cifar10", "oddl_s2", {"mixture.threshold": value, "expert.width": 8}): 53.68 for value in (0.05, 0.2)
}
TABLE3 = _quoted(
    "permuted_mnist split_mini_imagenet", {"oddl": (82.33, 27.45), "oddl_s": (83.56, 28.68), "oddl_s2": (85.26, 30.03)}
)
TABLE4 = _quoted(
    "fuzzy_mnist fuzzy_cifar10 fuzzy_mini_imagenet",
    {
        "replay": (79.74, 37.15, 26.47),
        "oddl": (94.25, 50.07, 27.98),
        "oddl_s": (95.55, 52.27, 29.76),
        "oddl_s2": (None, None, None),
    },
)
_ROUGH = {"run.likelihood_samples": 100}  # a tenth of the time, and a lower bound on the figure with 1,000
TABLE5 = {
    run.changed({"expert.updates": 6} if run == setup("density_fashion", "oddl_u") else _ROUGH): figure
    for run, figure in _quoted(
        "density_mnist density_fashion density_mnist_fashion density_cross_domain",
        {"vae_replay": (-144.17, -276.60, -240.02, -239.42), "oddl_u": (-102.16, -229.42, -170.13, -164.26)},
    ).items()
}
TABLE5[setup("density_fashion", "oddl_u", {"expert.importance_samples": 4})] = -229.42
TABLE6 = _quoted(
    "split_mnist split_cifar10 split_cifar100",
    {"oddl": (94.85, 51.48, 26.20), "oddl_random": (95.12, 51.68, 20.23), "oddl_s": (95.75, 52.69, 27.21)},
)
TABLE7 = _quoted(
    "split_mnist split_cifar10 split_cifar100", {"oddl_s": (1.2, 22.2, 33.68), "oddl_s2": (None, None, None)}
)

THRESHOLDS = (0.05, 0.2, 0.4, 0.8)
MEMORIES = {
    "split_mnist": (100, 200, 500),
    "split_cifar10": (100, 200, 500),
    "split_cifar100": (2000, 5000, 10_000),
    "split_mini_imagenet": (5000, 10_000, 20_000),
}


def with_threshold(method: str, threshold: float) -> Setup:
    return setup("split_mnist", method, {} if threshold == 0.2 else {"mixture.threshold": threshold})


SIGNALS = [setup(config, method) for config in ("split_mnist", "split_cifar10") for method in ("oddl_s", "oddl_s2")]
BOUNDS = [setup("split_mnist", method, {"run.diagnostics": "true"}) for method in ("replay", "oddl_s2")]

PLUS = [
    *(
        setup(config, method)
        for config in ("split_mnist", "split_cifar10", "split_cifar100")
        for method in ("oddl_plus", "ridge")
    ),
    *(setup(config, "oddl_plus") for config in ("fuzzy_mnist", "permuted_mnist", "split_fashion")),
    *(setup(config, "oddl_plus", QUIET) for config in ("recurring_mnist", "stationary_mnist")),
    setup("split_mnist", "oddl_plus", QUIET | {"stream.shuffle_classes": "true", "stream.renumber_classes": "true"}),
    setup("split_fashion", "oddl_plus", QUIET | {"stream.imbalance": 20}),
]
PLUS_DENSITY = [setup(config, "oddl_plus") for config in ("density_mnist", "density_fashion")]
_DINO = {"stream.encoder": "facebook/dinov2-small", "stream.encoder_crop": "false"}
_MPNET = {"stream.encoder": "sentence-transformers/all-mpnet-base-v2"}
_FIFTH = _DINO | {"stream.dataset": "cifar100_fifth"}
_INTENTS = ("split_banking77", "split_clinc150")
PRETRAINED = [
    *(setup(config, method, QUIET) for config in _INTENTS for method in ("oddl_plus", "ridge")),
    *(setup(config, "oddl_plus", QUIET | _MPNET) for config in _INTENTS),
    *(setup("split_cifar100", method, _DINO) for method in ("oddl_plus", "ridge", "oddl_s2")),
    *(setup("split_cifar100", method, _FIFTH) for method in ("oddl_plus", "ridge")),
    setup("split_cifar100", "oddl_s2", _FIFTH | {"memory": 1000}),
]

# Error rates quoted from Table I of Murena et al. (2017), for batches of 1, 5, 10 and 20 rows.
BATCH_SIZES = (1, 5, 10, 20)
MDL_TABLE1 = {
    ("sea", "mdl_active"): (0.41, 0.41, 0.35, 0.39),
    ("sea", "mdl_passive"): (0.32, 0.37, 0.37, 0.34),
    ("weather", "mdl_active"): (0.37, 0.38, 0.37, 0.37),
    ("weather", "mdl_passive"): (0.32, 0.28, 0.36, 0.36),
    ("electricity", "mdl_active"): (0.33, 0.31, 0.36, 0.35),
    ("electricity", "mdl_passive"): (0.29, 0.31, 0.31, 0.28),
}
# The paper used three unnamed attributes of Electricity. A guess: period, nswprice and nswdemand.
THREE_ATTRIBUTES = [
    setup(
        "electricity",
        "mdl_passive",
        {"stream.batch_size": size, "stream.ignore": "date,day,vicprice,vicdemand,transfer"},
    )
    for size in BATCH_SIZES
]

SUITES: dict[str, list[Setup]] = {
    **{
        f"table{number}": list(table)
        for number, table in enumerate([TABLE2, TABLE3, TABLE4, TABLE5, TABLE6, TABLE7], 2)
    },
    "figure5": [with_threshold(method, threshold) for method in ("oddl", "oddl_s") for threshold in THRESHOLDS],
    "figure6": [
        setup(config, method, {"memory": size})
        for config, sizes in MEMORIES.items()
        for method in ("replay", "oddl_s")
        for size in sizes
    ],
    "figure7": SIGNALS,
    "figure8": SIGNALS,
    "bounds": BOUNDS,
    "plus": PLUS + PLUS_DENSITY,
    "pretrained": PRETRAINED,
    "mdl_table1": [setup(*pair, {"stream.batch_size": size}) for pair in MDL_TABLE1 for size in BATCH_SIZES]
    + THREE_ATTRIBUTES,
}
