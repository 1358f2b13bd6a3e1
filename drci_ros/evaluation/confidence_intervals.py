"""Bootstrap 95% confidence intervals.

Whole sequences are resampled, because the errors within a sequence are correlated.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from drci_ros.core.arrays import FloatArray
from drci_ros.evaluation.metrics import RunMetrics, average_run_metrics

RESAMPLE_COUNT = 5000
INTERVAL_PERCENTILES = (2.5, 97.5)

BootstrapSamples = Mapping[str, FloatArray]
ConfidenceIntervals = dict[str, list[float]]


def bootstrap_metrics(sequence_metrics: Sequence[RunMetrics]) -> BootstrapSamples:
    """Returns each metric's value in each resample, or nothing for fewer than two sequences.

    The seed is fixed, so the samples of different trackers are paired.
    """
    sequence_count = len(sequence_metrics)
    if sequence_count < 2:
        return {}
    probabilities = np.full(sequence_count, 1 / sequence_count)
    draw_counts = np.random.default_rng(0).multinomial(
        sequence_count, probabilities, RESAMPLE_COUNT
    )
    return average_run_metrics(sequence_metrics, draw_counts / sequence_count).compute_percentages()


def compute_intervals(samples: BootstrapSamples) -> ConfidenceIntervals:
    return {
        name: np.percentile(values, INTERVAL_PERCENTILES).tolist()
        for name, values in samples.items()
    }


def compute_paired_intervals(
    first: BootstrapSamples, second: BootstrapSamples
) -> ConfidenceIntervals:
    """Returns the intervals of `first` minus `second`."""
    return compute_intervals({name: first[name] - second[name] for name in first})
