"""The building blocks of MobileNetV4 (Qin et al., 2024)."""

from torch import Tensor, nn


def create_conv_block(
    in_channels: int,
    out_channels: int,
    kernel_size: int = 1,
    stride: int = 1,
    *,
    depthwise: bool = False,
    relu: bool = True,
) -> nn.Sequential:
    """Returns a padded convolution with batch normalisation and, if `relu`, a ReLU."""
    groups = in_channels if depthwise else 1
    padding = kernel_size // 2
    block = nn.Sequential(
        nn.Conv2d(
            in_channels, out_channels, kernel_size, stride, padding, groups=groups, bias=False
        ),
        nn.BatchNorm2d(out_channels),
    )
    return block.append(nn.ReLU(inplace=True)) if relu else block


class InvertedBottleneck(nn.Module):
    """Expands and projects the channels. A depthwise convolution may precede either step."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        first_kernel: int | None = None,
        middle_kernel: int | None = None,
        stride: int = 1,
    ) -> None:
        super().__init__()
        self.body = nn.Sequential()
        if first_kernel:
            self.body.append(
                create_conv_block(
                    in_channels, in_channels, first_kernel, depthwise=True, relu=False
                )
            )
        self.body.append(create_conv_block(in_channels, hidden_channels))
        if middle_kernel:
            self.body.append(
                create_conv_block(
                    hidden_channels, hidden_channels, middle_kernel, stride, depthwise=True
                )
            )
        self.body.append(create_conv_block(hidden_channels, out_channels, relu=False))
        self.has_skip_connection = in_channels == out_channels and stride == 1

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = self.body(features)
        return features + output if self.has_skip_connection else output
