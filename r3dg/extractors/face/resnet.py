"""ResNet18 over grey face crops."""

from pathlib import Path

import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.models import resnet18

GREY_MEAN, GREY_STD = 114.0, 58.0  # ImageNet's, averaged over the colours, on a scale of 0..255


class FaceNetwork(nn.Module):
    """Turns grey crops (N, 96, 96), 0..255, into features (N, 512).

    With `soften`, crops lose the detail that FER+'s 48 px pictures never had, so that a tuned
    network sees in video what it saw in training.
    """

    def __init__(self, weights: Path, *, soften: bool) -> None:
        super().__init__()
        state = {name: value for name, value in load_file(weights).items() if not name.startswith("fc.")}
        # A grey picture through colour filters equals that picture through the filters' sum.
        state["conv1.weight"] = state["conv1.weight"].float().sum(dim=1, keepdim=True)
        self.soften = soften
        self.resnet = resnet18()
        self.resnet.conv1 = nn.Conv2d(1, 64, kernel_size=7, stride=2, padding=3, bias=False)
        self.resnet.fc = nn.Identity()
        self.resnet.load_state_dict(state)

    def forward(self, crops: Tensor) -> Tensor:
        pictures = (crops[:, None].to(self.resnet.conv1.weight.dtype) - GREY_MEAN) / GREY_STD
        if self.soften:
            pictures = F.interpolate(F.avg_pool2d(pictures, 2), scale_factor=2.0, mode="bilinear")
        return self.resnet(pictures)
