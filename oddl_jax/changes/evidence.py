"""The bits saved by describing a window of rows apart from the rows before it. Each of S statistics is coded alone."""

from typing import NamedTuple

import numpy as np

BLOCK_ROWS = 50
LEAST_VARIANCE = 1e-3
MOST_CORRELATION = 0.98
CHANCE_DEPENDENCE = 1.5
DOUBTED_BLOCKS = 8.0
CHANCE_OVERDISPERSION = 2.0
OVERDISPERSION_RATE = 0.03
LONGEST_JUMP = 15.0


class Sums(NamedTuple):
    """Over blocks of rows; (..., S) each."""

    blocks: np.ndarray
    mean: np.ndarray  # of a block's rows
    square: np.ndarray  # their mean square
    row_product: np.ndarray  # the mean product of a row and the one before
    block_square: np.ndarray  # the square of the block's mean
    block_step: np.ndarray  # the square of its change since the block before


def block_sums(left: np.ndarray, right: np.ndarray, previous_mean: np.ndarray | None) -> np.ndarray:
    """(B, 6, L × R), in the order of `Sums`: of the products of each of left (B, N, L) with each of right (B, N, R).

    The B blocks follow one another, and `previous_mean` is that of the block before them.
    """

    def mean_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (left.swapaxes(1, 2) @ right).reshape(len(left), -1) / left.shape[1]

    mean = mean_products(left, right)
    square = mean_products(np.square(left), np.square(right))
    row_product = mean_products(left[:, 1:] * left[:, :-1], right[:, 1:] * right[:, :-1])
    step = mean - np.vstack([mean[0] if previous_mean is None else previous_mean, mean[:-1]])
    return np.stack([np.ones_like(mean), mean, square, row_product, mean * mean, step * step], 1)


def follow_overdispersion(overdispersion: np.ndarray, blocks: Sums, previous: Sums) -> np.ndarray:
    """(B, S), after each of B blocks: a moving average of how far block means jump, where independent rows give 1."""
    variances = blocks.square - blocks.block_square + previous.square - previous.block_square
    jumps = blocks.block_step * BLOCK_ROWS / np.maximum(variances, 2 * LEAST_VARIANCE)
    averages = np.empty_like(jumps)
    for block, jump in enumerate(np.minimum(jumps, LONGEST_JUMP)):  # so that one jump counts for little
        averages[block] = overdispersion = overdispersion + OVERDISPERSION_RATE * (jump - overdispersion)
    return averages


def savings(reference: Sums, window: Sums, overdispersion: np.ndarray, is_loss: np.ndarray) -> np.ndarray:
    """(..., S) bits: what a normal code of the window gains from a mean of its own, rather than the reference's.

    Autocorrelated rows carry less information, so their effective number is used. The reference's
    variance is itself an estimate, which makes the code a Student's t. `is_loss` (S,) marks a learner's loss.
    """
    mean = reference.mean / reference.blocks
    variance = np.maximum(reference.square / reference.blocks - mean * mean, LEAST_VARIANCE)
    # What a block adds to the variance of a long sum of block means: the largest of three estimates.
    row_correlation = (reference.row_product / reference.blocks - mean * mean) / variance
    inflation = np.maximum(
        _inflation(row_correlation), np.where(overdispersion > CHANCE_OVERDISPERSION, overdispersion, 1)
    )
    by_blocks = _long_run_variance(reference, mean) * BLOCK_ROWS / variance
    inflation = np.maximum(inflation, by_blocks * ~is_loss)  # learning lowers a loss; that is no autocorrelation
    # Estimates from dependent rows run low, the more so the fewer blocks there are.
    dependence = np.maximum(inflation / CHANCE_DEPENDENCE, 1)
    doubt = dependence ** (0.25 + DOUBTED_BLOCKS / reference.blocks)

    # A rare event has next to no variance until it happens. For errors, the root comes close to their exact code.
    window_mean = window.mean / window.blocks
    window_variance = window.square / window.blocks - window_mean * window_mean
    variance = np.maximum(variance, window_variance * window.blocks / (window.blocks + reference.blocks))
    widening = np.maximum(window_variance / variance, 1)
    widening = np.where(is_loss, np.sqrt(widening), widening)
    gap_variance = variance * inflation * doubt / BLOCK_ROWS * (widening / window.blocks + 1 / reference.blocks)
    freedom = 2 + reference.blocks * BLOCK_ROWS / (2 * dependence * doubt)
    return (freedom + 1) / 2 * np.log2(1 + np.square(window_mean - mean) / (gap_variance * freedom))


def _long_run_variance(reference: Sums, mean: np.ndarray) -> np.ndarray:
    """Of block means, taken as autoregressive."""
    between = np.maximum(reference.block_square / reference.blocks - mean * mean, 1e-12)
    # Less its standard error, or chance would often inflate it.
    correlation = 1 - reference.block_step / reference.blocks / (2 * between) - reference.blocks**-0.5
    return between * _inflation(correlation)


def _inflation(correlation: np.ndarray) -> np.ndarray:
    correlation = np.minimum(np.maximum(correlation, 0), MOST_CORRELATION)
    return (1 + correlation) / (1 - correlation)
