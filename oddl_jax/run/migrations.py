"""Where an earlier format kept each array of today's states."""

import re
from collections.abc import Collection

# Today's name, and format 1's.
_RENAMED_SINCE_1 = {
    r"-(classifier|encoder)-params-backbone-": r"-\1-params-",
    r"moments-lower_quartile$": "moments-low",  # from the range, they soon find their places
    r"moments-upper_quartile$": "moments-high",
    r"consolidation_due$": "tidy_due",
    r"trainee-updates$": "trainee-optimizer-0-count",
    r"policy-scores$": "policy-0",
    r"policy-scored_rows$": "policy-1",
    r"^cache-outputs-": "cache-",
    r"-inner-stored-": "-inner-shelf-",
}
_HEAD = re.compile(r"(.*-(?:classifier|encoder)-params-)head(-\w+)")


def name_in_format_1(name: str, stored: Collection[str]) -> str:
    """The name among `stored` for today's `name`. One that is there already is kept, so users' states are safe."""
    if name in stored:
        return name
    if head := _HEAD.fullmatch(name):
        # The head was the last Dense layer: the third in a dense network, and the only one in a convolutional one.
        third = head.expand(r"\1Dense_2\2")
        return third if third in stored else head.expand(r"\1Dense_0\2")
    for today, then in _RENAMED_SINCE_1.items():
        name = re.sub(today, then, name)
    return name
