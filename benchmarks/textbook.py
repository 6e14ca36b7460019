"""The networks as a researcher writes them from the paper. They share no code with the product."""

from torch import nn

KERNELS = {11: "33 111 111 11", 23: "35 311 111 11", 47: "35 335 111 11", 95: "35 335 333 11", 227: "55 555 555 55"}


def conv(inputs, outputs, kernel=1, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs, outputs, kernel, stride):
        super().__init__()
        middle = outputs // 4
        self.body = nn.Sequential(
            conv(inputs, middle, 1, stride), nn.ReLU(inplace=True),
            conv(middle, middle, kernel), nn.ReLU(inplace=True),
            conv(middle, outputs),
        )  # fmt: skip
        self.skip = conv(inputs, outputs, 1, stride) if stride > 1 or inputs != outputs else nn.Identity()

    def forward(self, x):
        return self.body(x).add_(self.skip(x)).relu_()


class Normalise(nn.Module):
    def forward(self, x):
        return (x - 0.5) / 0.25


def head(channels, classes):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)


def textbook_base(erf, classes, width=1.0):
    """Its last three layers are the head."""
    inputs = int(64 * width)
    layers = [Normalise(), conv(3, inputs, 3), nn.ReLU(inplace=True)]
    for kernels, maps, stride in zip(KERNELS[erf].split(), (128, 256, 512, 1024), (2, 2, 2, 1), strict=True):
        for place, kernel in enumerate(kernels):
            layers.append(Bottleneck(inputs, int(maps * width), int(kernel), 1 if place else stride))
            inputs = int(maps * width)
    return nn.Sequential(*layers, *head(inputs, classes))


def textbook_followup(kind, channels, classes):
    units = [(3, 2), (3, 2), (3, 1), (3, 1)] if kind == "spatial" else [(1, 1)] * 4
    return nn.Sequential(*(Bottleneck(channels, channels, *unit) for unit in units), *head(channels, classes))
