"""Which of the default text encoders suits some texts."""

from collections.abc import Sequence

from oddl_jax.errors import OddlError, warn

FOR_ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MOST_TEXTS = 300
MOST_CHARACTERS = 200
FEWEST_CHARACTERS = 30  # to tell one language from another in the Latin alphabet
FOREIGN_SHARE = 0.1
_ENGLISH = ("en", "pcm", "zxx")  # informal English is often taken for Nigerian Pidgin, and the last is no language


def encoder_for(texts: Sequence[str]) -> str:
    """The multilingual model, unless the texts are English as a whole, and nearly all of them alone."""
    try:
        from py3langid import classify
    except ImportError:
        raise OddlError("--encoder needs the `encoders` extra: pip install 'oddl_jax[encoders]'") from None

    some = [text[:MOST_CHARACTERS] for text in texts[:: len(texts) // MOST_TEXTS + 1]]
    whole = " ".join(some)
    telling = [text for text in some if len(text) >= FEWEST_CHARACTERS or not text.isascii()]
    foreign = sum(classify(text)[0] not in _ENGLISH for text in telling)
    is_english = len(whole) < FEWEST_CHARACTERS or classify(whole)[0] in _ENGLISH
    if is_english and foreign <= FOREIGN_SHARE * len(some):
        return FOR_ENGLISH
    warn(f"the texts do not all look English, so the encoder is {MULTILINGUAL}")
    return MULTILINGUAL
