"""`drci bench CLIPS --absences --faults`: prints how far `found` can be trusted."""

import math
import statistics
from collections.abc import Sequence

import click
from tqdm import tqdm

from drci_ros.core.errors import LabelError
from drci_ros.datasets.sequences import LabelledSequence
from drci_ros.evaluation.camera_faults import (
    DISTURBANCES,
    MIN_FAULT_CLIP_FRAME_COUNT,
    run_fault_trial,
)
from drci_ros.evaluation.long_absence import parse_category, run_absence_trial
from drci_ros.evaluation.runs import ArrayTracker


def report_long_absences(tracker: ArrayTracker, sequences: Sequence[LabelledSequence]) -> None:
    """Raises LabelError if all of `sequences` have the same category."""
    categories = [parse_category(sequence.name) for sequence in sequences]
    if len(set(categories)) < 2:
        raise LabelError(
            "--absences requires clips of two categories, such as car1 and person1; "
            f"the name of every clip has the category {categories[0]!r}"
        )
    trials = []
    for index, sequence in enumerate(tqdm(sequences, desc="absences", unit="clip", disable=None)):
        other_sequences = [
            other
            for other, category in zip(sequences, categories, strict=True)
            if category != categories[index]
        ]
        trials.append(run_absence_trial(tracker, sequence, other_sequences, seed=index))
    delays = list(filter(math.isfinite, (trial.reacquisition_seconds for trial in trials)))
    false_find_count = sum(trial.has_false_find for trial in trials)
    click.echo(f"\n{'absence':18}{'clips':>7}{'false finds':>13}{'regained':>10}{'median s':>10}")
    click.echo(
        f"{'other scenes':18}{len(trials):7}{false_find_count:13}{len(delays):10}"
        f"{statistics.median(delays or [math.nan]):10.2f}"
    )


def report_camera_faults(tracker: ArrayTracker, sequences: Sequence[LabelledSequence]) -> None:
    """Raises LabelError if none of `sequences` is long enough."""
    clips = [clip for clip in sequences if clip.can_initialise.sum() >= MIN_FAULT_CLIP_FRAME_COUNT]
    if not clips:
        raise LabelError(
            f"--faults requires a clip with at least {MIN_FAULT_CLIP_FRAME_COUNT} labelled frames"
        )
    click.echo(f"\n{'fault':18}{'clips':>7}{'kept':>6}{'false finds':>13}")
    for name, disturbance in DISTURBANCES.items():
        progress = tqdm(clips, desc=name, unit="clip", disable=None, leave=False)
        trials = [run_fault_trial(tracker, clip, disturbance) for clip in progress]
        kept_count, false_find_count = map(sum, zip(*trials, strict=True))
        click.echo(f"{name:18}{len(trials):7}{kept_count:6}{false_find_count:13}")
