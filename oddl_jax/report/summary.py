"""A run's results in words, for the terminal and the report."""

import re
from typing import Any

from oddl_jax.files import tables_of

_FORMS = tables_of(__file__)


def _rows(results: dict[str, Any], section: str) -> list[tuple[str, str]]:
    rows = []
    for key, (name, form) in _FORMS[section].items():
        if key in results:
            values = results[key] if isinstance(results[key], list) else [results[key]]
            rows.append((name, "  ".join(map(form.format, values))))
    return rows


def _positive_rows(results: dict[str, Any]) -> list[tuple[str, str]]:
    if "positive_class" not in results:
        return []
    name = "rare class" if results["is_rare"] else "positive class"
    share = f"{results['positive_class']}, {results['positive_share']:.2f}% of the rows"
    return [(name, share), *_rows(results, "positive_class")]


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
    overall = _rows(results, "overall")
    rows = positive + overall if results.get("is_rare") else overall + positive
    if not {"accuracy", "mae", "log_likelihood"} & set(results):
        rows.append(("accuracy", "not measured: there were no test rows"))
    rows += _member_rows(results) + _rows(results, "run")
    if "accuracy_per_domain" in results:
        rows.append(("the tasks are the domains", ", ".join(results["accuracy_per_domain"])))
    if "changes" in results:
        kinds = [change["kind"] for change in results["changes"]]
        rows.append(("changes", f"{kinds.count('rule')} of the rule, {kinds.count('inputs')} of the inputs"))
    if "encoder" in results:
        rows.append(("on pretrained features of", results["encoder"]["name"]))
    return rows
