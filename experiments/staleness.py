"""Whether a recorded run still speaks for today's code."""

from typing import Any

from oddl_jax.settings.config import Config
from oddl_jax.settings.presets import get_config, resolve_method
from oddl_jax.settings.registry import CLASS_WEIGHT, METHODS, SHARED_SETTINGS
from oddl_jax.sweeps.plan import Setup

# Raise a method's number, from 1, when a change alters what it computes, beyond rounding and random draws.
# tests/test_learners.py notices such a change. Changed configs need nothing: records hold their settings.
REVISIONS: dict[str, int] = {"ridge": 2, "oddl_plus": 2, "oddl_lora": 2}
DIRTY = "-dirty"


def _can_change_a_score(key: str, settings: dict[str, Any]) -> bool:
    method = settings["method"]
    section = key.partition(".")[0]
    if key == CLASS_WEIGHT and settings["stream.dataset"].startswith("cifar") and settings["stream.imbalance"] == 1:
        # Replay only divides by the class frequencies, and these are equal.
        return METHODS[method].reads(key) and method not in ("replay", "er_aug", "shuffled")
    if section in SHARED_SETTINGS or key == CLASS_WEIGHT:
        return METHODS[method].reads(key)
    return section in ("stream", method) or key == "run.likelihood_samples"


def definition(settings: dict[str, Any]) -> dict[str, Any]:
    """What a record keeps of a run's flat settings: its method's revision, and the values that are not defaults."""
    method = settings["method"]
    defaults = Config(method=method).flat()
    chosen = {key: value for key, value in settings.items() if value != defaults.get(key)}
    relevant = {key: value for key, value in chosen.items() if _can_change_a_score(key, settings)}
    has_members = method != "oddl_plus" or settings["stream.labelled"]  # its second revision changed nothing else
    return {"revision": REVISIONS.get(method, 1) - (not has_members), "settings": relevant}


def why_outdated(record: dict[str, Any], setup: Setup) -> str:
    """How the record's command would run differently today. Empty if it would not, or if the record cannot tell."""
    today = definition(resolve_method(get_config(setup.config, setup.changes)).flat())
    then = today | record
    if then["revision"] != today["revision"]:
        return f"{setup.method} has been revised"
    keys = then["settings"].keys() | today["settings"].keys()
    changed = sorted(key for key in keys if then["settings"].get(key) != today["settings"].get(key))
    return f"its config has changed: {', '.join(changed)}" if changed else ""


def why_stale(record: dict[str, Any], setup: Setup) -> str:
    """Why the record may not be published; empty if it may."""
    if record["commit"].endswith(DIRTY):
        return "its commit had uncommitted edits"
    if "settings" not in record:
        return "its settings were not recorded"
    return why_outdated(record, setup)
