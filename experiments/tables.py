"""The tables of docs/, from the recorded runs."""

import statistics

from experiments import staleness, suites
from experiments.records import Record, mean_and_deviation, select
from oddl_jax.settings.presets import get_config
from oddl_jax.sweeps.plan import Setup
from oddl_jax.sweeps.table import markdown

# Runs at these commits were recorded without their settings and their method's revision, which were added later.
STAMPED_LATER = {
    *("03ba1c1", "0d59350", "0e822a0", "59d6116", "5ae2c0c", "764affa", "7cdb968", "96cfd29"),
    *("b8f819b", "b9145bb", "db688d3", "dd5c5ac", "e152e46", "e1e7c4f", "ec81287", "ecaea48"),
}
NONE_FOUND_STALE = "These checks find no stale run that has not been replaced."


def _forms(run: Setup) -> list[Setup]:
    """The run with and without evaluations along the stream, and `replay` for `er_aug` where that augments anyway."""
    plain = run._replace(settings=tuple(item for item in run.settings if not item.startswith("run.evaluations")))
    if run.method == "er_aug" and get_config(run.config, run.changes).expert.augment:
        plain = plain._replace(method="replay")
    return [plain, plain.changed(suites.QUIET)]


def runs_of(records: list[Record], run: Setup) -> list[Record]:
    """Those that may be published. Evaluating along the stream changes only the time."""
    by_seed = {record["seed"]: record for form in _forms(run) for record in select(records, form)}
    return [by_seed[seed] for seed in sorted(by_seed)]


def _name(run: Setup) -> list[str]:
    extra = [item for item in run.settings if not item.startswith("run.evaluations")]
    return [run.config, " ".join(f"`{item}`" for item in [run.method, *extra])]


def _costs(found: list[Record]) -> list[str]:
    if not found:
        return [""] * 3
    hardware = ", ".join(
        sorted({f"{r['cores']} core" + "s" * (r["cores"] > 1) if r["device"] == "cpu" else r["device"] for r in found})
    )
    experts = [record["num_experts"] for record in found if "num_experts" in record]
    return [
        "–".join(map(str, sorted({min(experts), max(experts)}))) if experts else "–",
        _seeds(found),
        f"{statistics.mean(record['seconds'] for record in found):.0f} s, {hardware}",
    ]


_COSTS = ["Experts", "Seeds", "Time"]


def against_paper(records: list[Record], quoted: dict[Setup, float | None], keys: dict[str, str]) -> str:
    rows = []
    for run, figure in quoted.items():
        found = runs_of(records, run)
        ours = [mean_and_deviation(found, key) if found or not index else "" for index, key in enumerate(keys)]
        rows.append([*_name(run), "–" if figure is None else f"{figure:.2f}".replace("-", "−"), *ours, *_costs(found)])
    return markdown(["Config", "Method", "Paper (quoted)", *keys.values(), *_COSTS], rows)


def times(records: list[Record]) -> str:
    rows = [
        [*_name(run), figure or "–", mean_and_deviation(runs_of(records, run), "seconds", 1, 1 / 60)]
        for run, figure in suites.TABLE7.items()
    ]
    return markdown(["Config", "Method", "Paper, minutes on a GTX 1080 (quoted)", "Ours, minutes"], rows)


def _commonest_cpu(cells: list[list[Record]]) -> str:
    """The processor that has a run in the most cells, so that the most times can be compared."""
    cpus = [cpu for runs in cells for cpu in sorted({record["cpu"] for record in runs})]
    return statistics.mode(cpus) if cpus else ""


def _seconds_on(cpu: str, runs: list[Record]) -> str:
    """Marked if no run was on that processor."""
    comparable = [record for record in runs if record["cpu"] == cpu]
    seconds = statistics.median(record["seconds"] for record in comparable or runs)
    return f"{seconds:.0f}" if comparable else f"{seconds:.0f}†"


def ranking(records: list[Record]) -> str:
    """In order of the mean accuracy over the three streams. A stream that was not run counts as 0."""
    found = {
        method: [runs_of(records, suites.setup(config, method)) for config in suites.SPLITS] for method in suites.RANKED
    }
    cpu = _commonest_cpu([runs for row in found.values() for runs in row])

    def mean(runs: list[Record], key: str) -> float:
        return statistics.fmean(record[key] for record in runs) if runs else 0.0

    def cells(runs: list[Record]) -> list[str]:
        if not runs:
            return ["not run", "", ""]
        accuracy = mean_and_deviation(runs, "accuracy", 1) + f" ({len(runs)})" * (len(runs) > 1)
        return [accuracy, _seconds_on(cpu, runs), f"{mean(runs, 'state_bytes') / 1e6:.0f}"]

    order = sorted(found, key=lambda method: -sum(mean(runs, "accuracy") for runs in found[method]))
    rows = [[f"`{method}`", *(cell for runs in found[method] for cell in cells(runs))] for method in order]
    return markdown(["Method", "MNIST", "s", "MB", "CIFAR-10", "s", "MB", "CIFAR-100", "s", "MB"], rows)


def _seeds(found: list[Record]) -> str:
    return ",".join(str(record["seed"]) for record in found)


def baselines(records: list[Record]) -> str:
    rows = []
    for run, figure, source in suites.PUBLISHED:
        found = runs_of(records, run)
        rows.append([*_name(run), mean_and_deviation(found, "accuracy"), _seeds(found), figure or "–", source])
    return markdown(["Config", "Method", "Ours", "Seeds", "Published (quoted)", "Source"], rows)


def recipe(records: list[Record]) -> str:
    rows = []
    for run in suites.RECIPE:
        found = runs_of(records, run)
        changes = [f"`{item}`" for item in run.settings if item.startswith("expert.")]
        rows.append([" ".join(changes) or "none", mean_and_deviation(found, "accuracy"), *_costs(found)[1:]])
    return markdown(["Change", "Validation accuracy", "Seeds", "Time"], rows)


def stalling(records: list[Record]) -> str:
    rows = []
    for run in suites.STALLING:
        found = runs_of(records, run)
        worst = f"{min(record['accuracy'] for record in found):.2f}" if found else ""
        rows.append([_name(run)[1], mean_and_deviation(found, "accuracy"), worst, *_costs(found)])
    return markdown(["Method", "Accuracy", "Worst seed", *_COSTS], rows)


def stale(records: list[Record]) -> str:
    """The recorded runs that the tables leave out, and that nothing has replaced."""
    reasons = {}
    for form in {form for suite in suites.SUITES.values() for run in suite for form in _forms(run)}:
        replaced = {record["seed"] for record in runs_of(records, form)}
        for record in select(records, form, objection=lambda record, setup: ""):
            if record["seed"] not in replaced:
                reasons[record["command"]] = staleness.why_stale(record, form)
    rows = [[f"`{command}`", reason] for command, reason in sorted(reasons.items())]
    return markdown(["Stale run", "Reason"], rows) if rows else NONE_FOUND_STALE


def stamped_later(records: list[Record]) -> str:
    count = sum(record["commit"] in STAMPED_LATER for record in records)
    return (
        f"That is no proof that the code gives the same figures today. In {count} of the {len(records)} records, "
        "the settings and the method's revision were added after the run, not captured by it."
    )


def headline(records: list[Record]) -> str:
    rows = []
    for config, name in zip(suites.SPLITS, ("MNIST", "CIFAR-10", "CIFAR-100"), strict=True):
        found = [runs_of(records, suites.setup(config, method)) for method in ("oddl_plus", "replay", "oddl_s2")]
        quoted = suites.TABLE2[suites.setup(config, "oddl_s2")]
        rows.append([f"Split {name}", *(mean_and_deviation(runs, "accuracy", 1) for runs in found), quoted])
    return markdown(["Stream", "`oddl_plus`", "`replay`", "`oddl_s2`", "ODDL's paper (quoted)"], rows)


def ablation(records: list[Record], runs: list[Setup]) -> str:
    rows = []
    for run in runs:
        found = runs_of(records, run)
        parts = [mean_and_deviation(found, f"accuracy_{part}_alone") for part in ("gate", "experts")]
        size = mean_and_deviation(found, "state_bytes", 0, 1e-6)
        rows.append(
            [
                *_name(run),
                mean_and_deviation(found, "accuracy"),
                *([*parts, size] if found else [""] * 3),
                *_costs(found),
            ]
        )
    return markdown(["Config", "Method", "Accuracy", "Gate alone", "Experts alone", "State (MB)", *_COSTS], rows)


def pretrained(records: list[Record]) -> str:
    rows = []
    for run in suites.PRETRAINED:
        stream = get_config(run.config, run.changes).stream
        found = runs_of(records, run)
        parts = [mean_and_deviation(found, f"accuracy_{part}_alone") if found else "" for part in ("gate", "experts")]
        _, seeds, time = _costs(found)
        names = [stream.dataset, stream.encoder.rpartition("/")[2], f"`{run.method}`"]
        rows.append([*names, mean_and_deviation(found, "accuracy"), *parts, seeds, time])
    return markdown(["Data", "Encoder", "Method", "Accuracy", "Gate alone", "Experts alone", "Seeds", "Time"], rows)


def text_domains(records: list[Record]) -> str:
    found = {name: runs_of(records, run) for name, run in suites.TEXT_DOMAINS.items()}
    rows = [[name, mean_and_deviation(runs, "accuracy"), *_costs(runs)[:2]] for name, runs in found.items()]
    return markdown(["Method", "Accuracy", *_COSTS[:2]], rows)


def adapter_tuning(records: list[Record]) -> str:
    rows = [
        [
            f"`{method}`",
            *(f"{mean_and_deviation(runs_of(records, run), 'accuracy', 1)} ({size:g})" for size, run in runs.items()),
        ]
        for method, runs in suites.ADAPTER_TUNING.items()
    ]
    return markdown(["Method", "Smallest step", "Middle step", "Largest step"], rows)


def harder_domains(records: list[Record]) -> str:
    rows = []
    for name, pair in suites.HARDER_DOMAINS.items():
        ours, theirs = (runs_of(records, run) for run in pair)
        cells = [(ours, "accuracy"), (ours, "accuracy_frozen_alone"), (theirs, "accuracy")]
        rows.append([name, *(mean_and_deviation(runs, key, 1) for runs, key in cells), *_costs(ours)[:2]])
    return markdown(["Stream", "`oddl_lora`", "Without its adapters", "`er_ace`", *_COSTS[:2]], rows)


def adapted(records: list[Record]) -> str:
    """`oddl_lora`, and what its parts score alone."""
    parts = {"gate": "Gate alone", "frozen": "Without the adapters", "adapters": "Adapters alone"}
    rows = []
    for name, run in suites.ADAPTED.items():
        found = runs_of(records, run)
        alone = [mean_and_deviation(found, f"accuracy_{part}_alone") if found else "" for part in parts]
        rows.append([name, mean_and_deviation(found, "accuracy"), *alone, *_costs(found)[:2]])
    return markdown(["Stream", "`oddl_lora`", *parts.values(), *_COSTS[:2]], rows)


def adapted_headline(records: list[Record]) -> str:
    def strongest_baseline(dataset: str) -> str:
        found = [
            runs
            for run in (*suites.TEXT_DOMAINS.values(), *suites.PRETRAINED)
            if run.method not in ("oddl_lora", "oddl_plus", "ridge") and (runs := runs_of(records, run))
            if get_config(run.config, run.changes).stream.dataset == dataset
        ]
        best = max(found, key=lambda runs: statistics.fmean(record["accuracy"] for record in runs), default=None)
        return f"{mean_and_deviation(best, 'accuracy', 1)}, `{best[0]['method']}`" if best else "not run"

    rows = []
    for name in ("Four text domains", "Banking77", "Three image sets"):
        run = suites.ADAPTED[name]
        ours = [mean_and_deviation(runs_of(records, run), key, 1) for key in ("accuracy", "accuracy_frozen_alone")]
        rows.append([name, *ours, strongest_baseline(get_config(run.config, run.changes).stream.dataset)])
    return markdown(["Stream", "`oddl_lora`", "Without its adapters", "Strongest baseline"], rows)


def mdl_errors(records: list[Record]) -> str:
    def cell(found: list[Record], quoted: float) -> str:
        if not found:
            return f"not run ({quoted})"
        error = 1 - found[0]["accuracy"] / 100
        return f"{error:.3f} ({quoted})" if error <= quoted else f"**{error:.3f}** ({quoted})"

    rows = [
        [pair[0], f"`{pair[1]}`"]
        + [
            cell(select(records, suites.setup(*pair, {"stream.batch_size": size})), q)
            for size, q in zip(suites.BATCH_SIZES, figures, strict=True)
        ]
        for pair, figures in suites.MDL_TABLE1.items()
    ]
    guessed = zip(suites.THREE_ATTRIBUTES, suites.MDL_TABLE1["electricity", "mdl_passive"], strict=True)
    rows.append(["electricity, 3 attributes", "`mdl_passive`", *(cell(select(records, run), q) for run, q in guessed)])
    return markdown(["Stream", "Method", *(f"S = {size}" for size in suites.BATCH_SIZES)], rows)


def all_tables(records: list[Record]) -> dict[str, str]:
    accuracies = {"accuracy": "Accuracy", "accuracy_task_routed": "Task-routed"}
    likelihoods = {"log_likelihood": "Normalised", "log_likelihood_best_expert": "Best expert"}
    only_in_table6 = {run: figure for run, figure in suites.TABLE6.items() if run not in suites.TABLE2}
    return {
        "headline": headline(records),
        "table2": against_paper(records, suites.TABLE2, accuracies),
        "table3": against_paper(records, suites.TABLE3, accuracies),
        "table4": against_paper(records, suites.TABLE4, accuracies),
        "table5": against_paper(records, suites.TABLE5, likelihoods),
        "table6": against_paper(records, only_in_table6, accuracies),
        "table7": times(records),
        "ranking": ranking(records),
        "baselines": baselines(records),
        "recipe": recipe(records),
        "stalling": stalling(records),
        "stale": f"{stale(records)}\n\n{stamped_later(records)}",
        "plus": ablation(records, suites.PLUS),
        "plus_density": against_paper(records, dict.fromkeys(suites.PLUS_DENSITY), likelihoods),
        "pretrained": pretrained(records),
        "text_domains": text_domains(records),
        "adapter_tuning": adapter_tuning(records),
        "harder_domains": harder_domains(records),
        "adapted": adapted(records),
        "adapted_headline": adapted_headline(records),
        "mdl_table1": mdl_errors(records),
    }
