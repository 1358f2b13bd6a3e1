"""The prunable channels of each network, grouped by the layers that share them."""

from typing import NamedTuple

from drci_ros.networks.fast import FastShape
from drci_ros.networks.siamese import NetworkShape


class FilterGroup(NamedTuple):
    """Layers whose channels must be pruned together.

    Attributes:
        width_field: The shape's field with the channel count.
        ratio_field: The PruningSettings field with the fraction of channels to keep.
        producers: The blocks that output the channels. The first block's output is scored.
        consumers: The blocks that take the channels as input.
    """

    width_field: str
    ratio_field: str
    producers: tuple[str, ...]
    consumers: tuple[str, ...]


def _list_branch_groups(branch: str, output_layers: tuple[str, ...]) -> list[FilterGroup]:
    first, second, third = (f"{branch}.tower.{index}" for index in range(3))
    return [
        FilterGroup("neck", "neck", (f"{branch}.search", f"{branch}.template"), (first,)),
        FilterGroup(f"{branch}1", "head", (first,), (second,)),
        FilterGroup(f"{branch}2", "head", (second,), (third,)),
        FilterGroup(f"{branch}3", "head", (third,), output_layers),
    ]


BACKBONE_CONSUMERS = ("cls.search", "cls.template", "reg.search", "reg.template", "project")
PAPER_GROUPS = (
    *(
        FilterGroup(f"conv{index}", "trunk", (f"trunk.conv{index}",), (f"trunk.conv{index + 1}",))
        for index in range(1, 5)
    ),
    FilterGroup("conv5", "trunk", ("trunk.conv5",), BACKBONE_CONSUMERS),
    *_list_branch_groups("cls", ("outputs.target", "outputs.quality")),
    *_list_branch_groups("reg", ("outputs.box",)),
)


def list_filter_groups(shape: NetworkShape) -> tuple[FilterGroup, ...]:
    return _list_fast_groups(shape.rounds) if isinstance(shape, FastShape) else PAPER_GROUPS


def _list_fast_groups(round_count: int) -> tuple[FilterGroup, ...]:
    """Each group has one consumer. The channels on the skip connections are not prunable.

    A depthwise convolution is a producer, because it has one filter for each input channel.
    """

    def create_bottleneck_group(width_field: str, ratio_field: str, block: str) -> FilterGroup:
        producers = f"{block}.body.1", f"{block}.body.0"
        return FilterGroup(width_field, ratio_field, producers, (f"{block}.body.2",))

    return (
        *(
            FilterGroup(f"conv{index}", "trunk", (f"trunk.{index - 1}",), (f"trunk.{index}",))
            for index in range(1, 5)
        ),
        FilterGroup("conv5", "trunk", ("trunk.5.body.0", "trunk.4"), ("trunk.5.body.1",)),
        FilterGroup("block1", "trunk", ("trunk.5.body.2", "trunk.5.body.1"), ("trunk.5.body.3",)),
        *(
            create_bottleneck_group(f"block{index}", "trunk", f"trunk.{index + 4}")
            for index in range(2, 6)
        ),
        FilterGroup("block6", "trunk", ("trunk.10.body.1",), ("trunk.10.body.2",)),
        *(
            create_bottleneck_group("refine", "neck", f"rounds.{index}.refine")
            for index in range(round_count)
        ),
        *(FilterGroup(head, "head", (f"{head}.1",), (f"{head}.2",)) for head in ("cls", "reg")),
    )
