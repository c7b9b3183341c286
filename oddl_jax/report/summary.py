"""A run's results in words, for the terminal and the report."""

import re
from typing import Any

_POSITIVE_ROWS = {
    "average_precision": ("average precision", "{:.2f}%"),
    "roc_auc": ("ROC-AUC", "{:.2f}%"),
    "recall": ("recall", "{:.2f}%"),
    "precision": ("precision", "{:.2f}%"),
    "flagged_share": ("rows flagged", "{:.2f}%"),
    "rows_without_probabilities": ("rows that could not be ranked", "{:,}"),
}
_ROWS = {
    "accuracy": ("accuracy", "{:.2f}%"),
    "balanced_accuracy": ("balanced accuracy", "{:.2f}%"),
    "log_loss": ("log loss", "{:.3f} nats"),
    "accuracy_task_routed": ("routed by task, as in the paper", "{:.2f}%"),
    "accuracy_per_task": ("accuracy per task", "{:.1f}"),
    "no_change_accuracy": ("repeating the last label", "{:.2f}%"),
    "majority_accuracy": ("the majority so far", "{:.2f}%"),
    "kappa_temporal": ("kappa-temporal", "{:.3f}"),
    "mae": ("mean absolute error", "{:.4g}"),
    "rmse": ("root mean squared error", "{:.4g}"),
    "no_change_mae": ("error of repeating the last label", "{:.4g}"),
    "interval_coverage": ("within the 90% interval", "{:.1f}%"),
    "forgetting": ("forgetting", "{:.2f} points"),
    "backward_transfer": ("backward transfer", "{:.2f} points"),
    "anytime_accuracy": ("anytime accuracy", "{:.2f}%"),
    "accuracy_auc": ("area under the anytime accuracy", "{:.2f}%"),
    "log_likelihood": ("log-likelihood", "{:.2f} nats"),
    "log_likelihood_best_expert": ("by the best expert, as in the paper", "{:.2f} nats"),
}
_RUN_ROWS = {
    "num_experts": ("experts", "{}"),
    "experts_stopped_at": ("experts stopped, behind the gate", "at row {:,}"),
    "samples_seen": ("rows seen", "{:,}"),
    "unlabelled_rows": ("of those, without a label", "{:,}"),
    "state_bytes": ("state", "{:,} bytes"),
    "seconds": ("time", "{:.0f} s"),
    "device": ("device", "{}"),
}


def _rows(results: dict[str, Any], forms: dict[str, tuple[str, str]]) -> list[tuple[str, str]]:
    rows = []
    for key, (name, form) in forms.items():
        if key in results:
            values = results[key] if isinstance(results[key], list) else [results[key]]
            rows.append((name, "  ".join(map(form.format, values))))
    return rows


def _positive_rows(results: dict[str, Any]) -> list[tuple[str, str]]:
    if "positive_class" not in results:
        return []
    name = "rare class" if results["is_rare"] else "positive class"
    return [
        (name, f"{results['positive_class']}, {results['positive_share']:.2f}% of the rows"),
        *_rows(results, _POSITIVE_ROWS),
    ]


def _member_rows(results: dict[str, Any]) -> list[tuple[str, str]]:
    """The accuracy of each predictor that a model combines, and its weight if it is a member of an ensemble."""
    weights = results.get("member_weights", {})
    alone = {found[1]: results[key] for key in results if (found := re.fullmatch("accuracy_(.+)_alone", key))}
    rows = []
    for name in weights | alone:
        facts = [f"{alone[name]:.2f}% alone"] if name in alone else []
        if name in weights:
            facts.append(f"weight {weights[name]:.3g}" if weights[name] else "no weight")
        rows.append(("without the adapters" if name == "frozen" else f"the {name}", ", ".join(facts)))
    return rows


def summary_rows(results: dict[str, Any]) -> list[tuple[str, str]]:
    """A rare class's scores come first, since accuracy then says little."""
    positive = _positive_rows(results)
    overall = _rows(results, _ROWS)
    rows = positive + overall if results.get("is_rare") else overall + positive
    if not {"accuracy", "mae", "log_likelihood"} & set(results):
        rows.append(("accuracy", "not measured: there were no test rows"))
    rows += _member_rows(results) + _rows(results, _RUN_ROWS)
    if "accuracy_per_domain" in results:
        rows.append(("the tasks are the domains", ", ".join(results["accuracy_per_domain"])))
    if "changes" in results:
        kinds = [change["kind"] for change in results["changes"]]
        rows.append(("changes", f"{kinds.count('rule')} of the rule, {kinds.count('inputs')} of the inputs"))
    if "encoder" in results:
        rows.append(("on pretrained features of", results["encoder"]["name"]))
    return rows
