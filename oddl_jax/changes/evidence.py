"""The bits saved by describing a window of rows apart from the rows before it. Each of S statistics is coded alone."""

from typing import NamedTuple

import numpy as np

BLOCK_ROWS = 50
LEAST_VARIANCE = 1e-3
MOST_CORRELATION = 0.98


class Sums(NamedTuple):
    """Over blocks of rows; (..., S) each."""

    blocks: np.ndarray
    mean: np.ndarray  # of a block's rows
    square: np.ndarray  # their mean square
    row_product: np.ndarray  # the mean product of a row and the one before
    block_square: np.ndarray  # the square of the block's mean
    block_step: np.ndarray  # the square of its change since the block before


def block_sums(left: np.ndarray, right: np.ndarray, previous_mean: np.ndarray | None) -> np.ndarray:
    """(6, L × R), in the order of `Sums`: of the products of each of left (N, L) with each of right (N, R)."""
    rows = len(left)
    mean = (left.T @ right).ravel() / rows
    square = (np.square(left).T @ np.square(right)).ravel() / rows
    row_product = ((left[1:] * left[:-1]).T @ (right[1:] * right[:-1])).ravel() / (rows - 1)
    step = mean - (mean if previous_mean is None else previous_mean)
    return np.array([np.ones_like(mean), mean, square, row_product, mean * mean, step * step])


def savings(reference: Sums, window: Sums) -> np.ndarray:
    """(..., S) bits: what a normal code of the window gains from a mean of its own, rather than the reference's.

    Rows that depend on their neighbours tell less than their number suggests, so they count for less. The reference's
    variance is itself an estimate, which makes the code a Student's t.
    """
    mean = reference.mean / reference.blocks
    window_mean = window.mean / window.blocks
    variance = np.maximum(reference.square / reference.blocks - mean * mean, LEAST_VARIANCE)
    block_variance = _block_variance(reference, mean, variance)
    # A rare event has next to no variance until it happens.
    window_variance = window.square / window.blocks - window_mean * window_mean
    widening = np.maximum(window_variance / variance, 1)
    t_squared = np.square(window_mean - mean) / (block_variance * (widening / window.blocks + 1 / reference.blocks))
    freedom = 2 + reference.blocks * variance / (2 * block_variance)
    return (freedom + 1) / 2 * np.log2(1 + t_squared / freedom)


def _block_variance(reference: Sums, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """What a block adds to the variance of a long sum of block means: the larger of two autoregressive estimates."""
    by_rows = variance / BLOCK_ROWS * _inflation((reference.row_product / reference.blocks - mean * mean) / variance)
    between = np.maximum(reference.block_square / reference.blocks - mean * mean, 1e-12)
    # Less its standard error, or chance would often inflate it.
    correlation = 1 - reference.block_step / reference.blocks / (2 * between) - reference.blocks**-0.5
    return np.maximum(by_rows, between * _inflation(correlation))


def _inflation(correlation: np.ndarray) -> np.ndarray:
    correlation = np.minimum(np.maximum(correlation, 0), MOST_CORRELATION)
    return (1 + correlation) / (1 - correlation)
