"""`drci bench CLIPS --detector`: prints the accuracy with simulated detectors."""

from collections import defaultdict
from collections.abc import Sequence

import click
from tqdm import tqdm

from drci_ros.datasets.sequences import LabelledSequence
from drci_ros.evaluation.metrics import RunMetrics, average_run_metrics, compute_run_metrics
from drci_ros.evaluation.runs import compute_frame_orders, open_image_reader, track_sequence
from drci_ros.evaluation.simulated_detector import AssistedTracker, DetectorModel
from drci_ros.tracking.tracker import Tracker

NO_DETECTOR_NAME = "none"
DETECTOR_MODELS = {
    NO_DETECTOR_NAME: DetectorModel(miss_probability=1, false_box_count=0),
    "5% jitter": DetectorModel(),
    "10% jitter": DetectorModel(jitter=0.1),
    "25% too large": DetectorModel(bias=(0, 0, 0.223, 0.223)),
    "false boxes only": DetectorModel(miss_probability=1),
}


def report_detectors(
    tracker: Tracker, sequences: Sequence[LabelledSequence], start_count: int
) -> None:
    """Raises DrciError."""
    metrics: dict[str, list[RunMetrics]] = defaultdict(list)
    for index, sequence in enumerate(tqdm(sequences, desc="detectors", unit="clip", disable=None)):
        orders = compute_frame_orders(sequence.can_initialise, start_count)
        with open_image_reader(sequence, orders.values(), None) as read_images:
            for name, model in DETECTOR_MODELS.items():
                run_metrics = []
                for start_number, order in orders.items():
                    labels, seed = sequence.ground_truth[order], (index, start_number)
                    trackers = {name: AssistedTracker(tracker, model, labels, seed)}
                    run = track_sequence(trackers, sequence, order, read_images)[name]
                    run_metrics.append(compute_run_metrics(run.select_frames(order), labels))
                metrics[name].append(average_run_metrics(run_metrics))
    rows = {name: average_run_metrics(items).to_metric_dict() for name, items in metrics.items()}
    click.echo(f"\n{'detector':18}{'precision':>10}{'AUC':>7}{'AUC gain':>10}{'% off target':>14}")
    for name, row in rows.items():
        gain = row["auc"] - rows[NO_DETECTOR_NAME]["auc"]
        click.echo(
            f"{name:18}{row['precision']:10.1f}{row['auc']:7.1f}{gain:10.1f}"
            f"{row['off_target']:14.1f}"
        )
