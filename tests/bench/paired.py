"""Compares servers that are timed in turn, on a host whose own speed drifts."""

import math
import statistics


def median_ratio(figures, reference):
    """Of two servers that were timed one right after the other in each round, so that a drift cancels."""
    return statistics.median(ours / theirs for ours, theirs in zip(figures, reference, strict=True))


def describe(pairs):
    """Each pair has the figures of one server, by round, and those of its reference."""
    ratios = [median_ratio(*pair) for pair in pairs]
    error = statistics.stdev(ratios) / math.sqrt(len(ratios))
    return f"{statistics.mean(ratios):.3f}x, standard error {error:.3f}"
