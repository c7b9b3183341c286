"""A small rule language for letter-string analogies: section IV-A of Murena et al. (2017). Plain Python.

A model says how a word is built (a run through the alphabet by `step`, each letter written `repeat`
times) and how it is changed (an `operation` at a `place`). A place counts groups of `repeat` letters.
"""

import functools
import itertools
import math
import string
from typing import NamedTuple

ALPHABET = string.ascii_lowercase
LETTER_BITS = math.log2(len(ALPHABET))
STEPS = (1, -1, 0, 2, -2)
REPEATS = (1, 2, 3)
PLACES = {
    "last": slice(-1, None),
    "first": slice(0, 1),
    "all": slice(None),
    "second": slice(1, 2),
    "second to last": slice(-2, -1),
}
SHIFTS = {"successor": 1, "predecessor": -1, "second successor": 2, "second predecessor": -2}
OPERATIONS = (
    "keep",
    *SHIFTS,
    "reverse",
    "double",
    "delete",
    "extend",
    *(f"write {letter}" for letter in ALPHABET),
)


class Rule(NamedTuple):
    """Each field is an index into its table above. Earlier entries have shorter codes."""

    step: int = 0
    repeat: int = 0
    operation: int = 0
    place: int = 0


def integer_bits(number: int) -> int:
    """Elias's gamma code, of `number` + 1."""
    return 2 * (number + 1).bit_length() - 1


def literal_bits(word: str) -> float:
    return integer_bits(len(word)) + LETTER_BITS * len(word)


def _shift(letters: str, by: int) -> str:
    return "".join(ALPHABET[(ALPHABET.index(letter) + by) % len(ALPHABET)] for letter in letters)


def _groups(rule: Rule, word: str) -> list[str]:
    size = REPEATS[rule.repeat]
    return [word[start : start + size] for start in range(0, len(word), size)]


def word_bits(rule: Rule, word: str) -> float:
    """K(X | M): a flag, then the first letter and length of a run, or one letter a group, or every letter."""
    groups = _groups(rule, word)
    size = REPEATS[rule.repeat]
    if not word or any(group != group[0] * size for group in groups):
        return 2 + literal_bits(word)
    if all(group == _shift(groups[0], i * STEPS[rule.step]) for i, group in enumerate(groups)):
        return 1 + LETTER_BITS + integer_bits(len(groups))
    return 2 + literal_bits(word[::size])


def apply(rule: Rule, word: str) -> str:
    """β(X)."""
    groups = _groups(rule, word)
    operation = OPERATIONS[rule.operation]
    place = list(PLACES.values())[rule.place]
    chosen = groups[place]
    if operation in SHIFTS:
        groups[place] = [_shift(group, SHIFTS[operation]) for group in chosen]
    elif operation.startswith("write"):
        groups[place] = [operation[-1] * len(group) for group in chosen]
    elif operation == "extend" and chosen:
        onward = [*chosen, _shift(chosen[-1], STEPS[rule.step])]
        backward = [_shift(chosen[0], -STEPS[rule.step]), *chosen]
        groups[place] = backward if place == PLACES["first"] else onward
    else:
        groups[place] = {
            "reverse": chosen[::-1],
            "double": [2 * group for group in chosen],
            "delete": [],
        }.get(operation, chosen)
    return "".join(groups)


def answer_bits(rule: Rule, word: str, answer: str) -> float:
    """K(Y | M, X, β): a flag, and the answer in full if the rule misses it."""
    return 1 + (0 if apply(rule, word) == answer else literal_bits(answer))


def transfer_bits(rule: Rule, predecessor: Rule) -> float:
    """K(M | M'): a flag for each field, and the fields that change."""
    return sum(1 + (integer_bits(new) if new != old else 0) for new, old in zip(rule, predecessor, strict=True))


def adapt(predecessor: Rule, word: str) -> Rule:
    """The exact minimum of Eq. 12."""
    options = (
        predecessor._replace(step=step, repeat=repeat) for step in range(len(STEPS)) for repeat in range(len(REPEATS))
    )
    return min(options, key=lambda rule: transfer_bits(rule, predecessor) + word_bits(rule, word))


@functools.lru_cache(maxsize=1024)
def fit(predecessor: Rule, word: str, answer: str) -> Rule:
    """The minimum of Eq. 11 among the rules that give the answer, or among all if none does.

    Spelling out a short answer can be cheaper than its rule, but it would not generalise to the next pair.
    """
    choices = [range(len(table)) for table in (STEPS, REPEATS, OPERATIONS, PLACES)]
    rules = [Rule(*fields) for fields in itertools.product(*choices)]
    explaining = [rule for rule in rules if apply(rule, word) == answer]
    return min(explaining or rules, key=lambda rule: transfer_bits(rule, predecessor) + word_bits(rule, word))
