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
    },
)
TABLE3 = _quoted("permuted_mnist", {"oddl": (82.33,), "oddl_s": (83.56,), "oddl_s2": (85.26,)})
TABLE4 = _quoted(
    "fuzzy_mnist fuzzy_cifar10",
    {"replay": (79.74, 37.15), "oddl": (94.25, 50.07), "oddl_s": (95.55, 52.27)},
)
TABLE4[setup("fuzzy_mnist", "oddl_s2")] = None
MINI_IMAGENET = [
    *(setup("split_mini_imagenet", method) for method in ("oddl", "oddl_s", "oddl_s2")),
    *(setup("fuzzy_mini_imagenet", method) for method in ("replay", "oddl", "oddl_s")),
]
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

SPLITS = ("split_mnist", "split_cifar10", "split_cifar100")
BASELINES = ("er_aug", "er_ace", "derpp", "mir", "gdumb", "cn_dpm")
OLDER_BASELINES = ("agem", "ewc", "lwf", "icarl", "slda")
RANKED = (
    "oddl_plus",
    "ridge",
    "oddl",
    "oddl_random",
    "oddl_s",
    "oddl_s2",
    "replay",
    *BASELINES,
    *OLDER_BASELINES,
    "finetune",
    "shuffled",
)
_ODDL_PAPER = "Ye and Bors 2025, Table 2"
_CACCIA = "Caccia et al. 2022"
_AS_PUBLISHED = {"expert.average": 0.0, "expert.minibatch": 20}  # the usual training: 10 new and 10 replayed rows
_AS_GMED = _AS_PUBLISHED | {"memory": 500, "stream.fraction": 0.0833}  # its repository learns 1,000 rows of each task
# A run, the figure quoted beside it, and that figure's source.
PUBLISHED: list[tuple[Setup, float | None, str]] = [
    (setup("split_mnist", "replay"), 92.16, _ODDL_PAPER),
    (setup("split_mnist", "replay", _AS_PUBLISHED), 92.16, _ODDL_PAPER),
    (setup("split_mnist", "er_aug"), 82.21, f"{_ODDL_PAPER}, with GMED"),
    (setup("split_mnist", "er_aug", _AS_GMED), 82.21, f"{_ODDL_PAPER}, with GMED"),
    (setup("split_mnist", "er_ace"), None, "its paper has no MNIST"),
    (setup("split_mnist", "derpp"), None, "we found no figure for this protocol"),
    (setup("split_mnist", "mir"), 93.20, _ODDL_PAPER),
    (setup("split_mnist", "gdumb", {"memory": 500}), 91.9, "GDumb's repository"),
    (setup("split_mnist", "gdumb", {"memory": 500, "expert.augment": "true"}), 91.9, "GDumb's repository"),
    (setup("split_mnist", "cn_dpm"), 93.23, _ODDL_PAPER),
    (setup("split_mnist", "cn_dpm", _AS_PUBLISHED), 93.23, _ODDL_PAPER),
    (setup("split_mnist", "icarl"), 83.95, _ODDL_PAPER),
    (setup("split_cifar10", "er_aug"), 49.4, f"{_CACCIA}, Table 1"),
    (setup("split_cifar10", "er_ace"), 53.7, f"{_CACCIA}, Table 1"),
    (setup("split_cifar10", "derpp"), 52.3, f"{_CACCIA}, Table 1"),
    (setup("split_cifar10", "mir"), 49.3, f"{_CACCIA}, Table 1"),
    (setup("split_cifar10", "gdumb"), 61.3, f"{_CACCIA}, Table 1"),
    (setup("split_cifar10", "cn_dpm"), 45.21, _ODDL_PAPER),
    (setup("split_cifar100", "er_aug"), 19.8, f"{_CACCIA}, Table 2; memory 10,000"),
    (setup("split_cifar100", "er_ace"), 25.8, f"{_CACCIA}, Table 2; memory 10,000"),
    (setup("split_cifar100", "derpp"), 15.1, f"{_CACCIA}, Table 2; memory 10,000"),
    (setup("split_cifar100", "mir"), 20.00, _ODDL_PAPER),
    (setup("split_cifar100", "cn_dpm"), 20.10, _ODDL_PAPER),
]
RECIPE = [
    setup("split_cifar10", "replay", {"stream.validation": 0.1} | change)
    for change in (
        {},
        {"expert.augment": "false"},
        {"expert.norm": "example"},
        {"expert.learning_rate": 0.0005},
        {"expert.average": 0.0},
    )
]
STALLING = [setup("split_mnist", "oddl", change) for change in ({}, {"mixture.reference": "labels"})]

THRESHOLDS = (0.05, 0.2, 0.4, 0.8)
MEMORIES = {
    "split_mnist": (100, 200, 500),
    "split_cifar10": (100, 200, 500),
    "split_cifar100": (2000, 5000, 10_000),
}


def with_threshold(method: str, threshold: float) -> Setup:
    return setup("split_mnist", method, {} if threshold == 0.2 else {"mixture.threshold": threshold})


SIGNALS = [setup(config, method) for config in ("split_mnist", "split_cifar10") for method in ("oddl_s", "oddl_s2")]
BOUNDS = [setup("split_mnist", method, {"run.diagnostics": "true"}) for method in ("replay", "oddl_s2")]

PLUS = [
    *(setup(config, method) for config in SPLITS for method in ("oddl_plus", "ridge")),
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
    *(setup("split_banking77", method, QUIET) for method in ("replay", *BASELINES) if method != "er_aug"),
    *(setup(config, "oddl_plus", QUIET | _MPNET) for config in _INTENTS),
    *(setup("split_cifar100", method, _DINO) for method in ("oddl_plus", "ridge", "oddl_s2")),
    *(setup("split_cifar100", method, _FIFTH) for method in ("oddl_plus", "ridge")),
    setup("split_cifar100", "oddl_s2", _FIFTH | {"memory": 1000}),
]

_DOMAINS = QUIET | {"stream.dataset": "domains", "stream.encoder": "sentence-transformers/all-MiniLM-L6-v2"}
# The baselines get the adapter and the moving average of `oddl_lora`, and replay as many rows as arrive.
_THROUGH_ADAPTERS = _DOMAINS | {
    "expert.classifier": "pretrained",
    "expert.learning_rate": 0.001,
    "expert.average": 0.98,
    "expert.minibatch": 20,
}
_ADAPTER_BASELINES: dict[str, dict] = {
    "replay": _THROUGH_ADAPTERS,
    "er_ace": _THROUGH_ADAPTERS,
    "single_lora": _DOMAINS,
    "l2p": _DOMAINS | {"l2p.length": 2},
    "online_lora": _DOMAINS,
}
_STEP_SIZES = {
    "er_ace": ("expert.learning_rate", (0.0003, 0.001, 0.003)),
    "single_lora": ("adapter.learning_rate", (0.0001, 0.0003, 0.001)),
    "l2p": ("expert.learning_rate", (0.0003, 0.001, 0.003)),
    "online_lora": ("online_lora.learning_rate", (0.0001, 0.0003, 0.001)),
}
ADAPTER_TUNING = {
    method: {
        size: setup("custom", method, _ADAPTER_BASELINES[method] | {"stream.dataset": "domains_for_tuning", key: size})
        for size in sizes
    }
    for method, (key, sizes) in _STEP_SIZES.items()
}
_THREE_SETS = QUIET | _DINO | {"stream.dataset": "three_image_sets", "stream.classes_per_task": 10}
TEXT_DOMAINS = {
    "`oddl_lora`": setup("custom", "oddl_lora", _DOMAINS),
    "`oddl_lora`, without n-grams": setup("custom", "oddl_lora", _DOMAINS | {"stream.words": False}),
    "`oddl_lora`, without n-grams or a memory": setup(
        "custom", "oddl_lora", _DOMAINS | {"stream.words": False, "memory": 1, "adapter.withheld": 1}
    ),
    "`oddl_plus`, on frozen features and n-grams": setup("custom", "oddl_plus", _DOMAINS),
    "`single_lora`": setup("custom", "single_lora", _DOMAINS),
    "`l2p`": ADAPTER_TUNING["l2p"][0.0003].changed(_DOMAINS),
    "`online_lora`": ADAPTER_TUNING["online_lora"][0.001].changed(_DOMAINS),
    "`replay`, with one adapter": setup("custom", "replay", _THROUGH_ADAPTERS),
    "`er_ace`, with one adapter": setup("custom", "er_ace", _THROUGH_ADAPTERS),
    "`oddl_s2`, with an adapter for each expert": setup(
        "custom", "oddl_s2", _THROUGH_ADAPTERS | {"memory": 500, "mixture.check_every": 1000}
    ),
    "One adapter on the shuffled stream": setup(
        "custom", "oddl_lora", _DOMAINS | {"stream.order": "shuffled", "mixture.max_experts": 1}
    ),
}
_TINY_SAMPLES = {"memory": 50, "adapter.withheld": 50}  # 300 rows, with those that wait for an adapter
_EIGHT = {"stream.dataset": "eight_domains"}
_CONTRADICTING = {"stream.dataset": "contradicting_domains"}
# By stream: the changes to `oddl_lora`, and those to `er_ace`.
_HARDER: dict[str, tuple[dict, dict]] = {
    "Eight domains": (_EIGHT, _EIGHT),
    "Eight domains, 300 rows kept": (_EIGHT | _TINY_SAMPLES, _EIGHT | {"memory": 300}),
    "Three contradicting domains": (_CONTRADICTING, _CONTRADICTING),
}
HARDER_DOMAINS = {
    name: (setup("custom", "oddl_lora", _DOMAINS | ours), setup("custom", "er_ace", _THROUGH_ADAPTERS | theirs))
    for name, (ours, theirs) in _HARDER.items()
}
ADAPTED = {
    "Four text domains": TEXT_DOMAINS["`oddl_lora`"],
    "Four text domains, each visited twice": setup(
        "custom", "oddl_lora", _DOMAINS | {"stream.order": "domains", "stream.visits": 2}
    ),
    "Banking77": setup("split_banking77", "oddl_lora", QUIET),
    "CLINC150": setup("split_clinc150", "oddl_lora", QUIET),
    "Three image sets": setup("split_mnist", "oddl_lora", _THREE_SETS),
}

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
    "mini_imagenet": MINI_IMAGENET,
    "ranking": [setup(config, method) for config in SPLITS for method in RANKED],
    "baselines": [run for run, _, _ in PUBLISHED],
    "recipe": RECIPE,
    "stalling": STALLING,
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
    "adapters": list(dict.fromkeys([*TEXT_DOMAINS.values(), *ADAPTED.values()])),
    "harder_domains": [run for pair in HARDER_DOMAINS.values() for run in pair],
    "adapter_tuning": [run for runs in ADAPTER_TUNING.values() for run in runs.values()],
    "mdl_table1": [setup(*pair, {"stream.batch_size": size}) for pair in MDL_TABLE1 for size in BATCH_SIZES]
    + THREE_ATTRIBUTES,
}
