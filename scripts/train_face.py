"""Tune an ImageNet ResNet18 on the FER+ expression votes, keeping the best epoch on validation.

usage: python scripts/train_face.py DATA -o r3dg/models/weights/face.safetensors
"""

import argparse
import math
from pathlib import Path

import cv2
import numpy as np
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn

from r3dg.extractors.face.resnet import FaceNetwork
from r3dg.runtime import hub

EXPRESSIONS = ("neutral", "happiness", "surprise", "sadness", "anger", "disgust", "fear", "contempt")
BATCH = 256


def read_split(data: Path, mode: str) -> tuple[Tensor, Tensor]:
    """Crops (N, 96, 96) and each one's share of votes (N, 8)."""
    table = pq.read_table(data / "ferplus.parquet", filters=[("mode", "=", mode)])
    faces = [cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE) for jpeg in table["jpeg"].to_pylist()]
    votes = np.stack([table[name].to_numpy() for name in EXPRESSIONS], axis=1).astype(np.float32)
    crops = np.stack(faces).repeat(2, axis=1).repeat(2, axis=2)
    return torch.from_numpy(crops), torch.from_numpy(votes / votes.sum(axis=1, keepdims=True))


def jitter(crops: Tensor) -> Tensor:
    """Vary framing, light and occlusion as a detector's crops of real video do."""

    def uniform(limit: float) -> Tensor:
        return torch.empty(len(crops), device=crops.device).uniform_(-limit, limit)

    angle, zoom, mirror = uniform(0.3), uniform(0.2).exp(), uniform(1).sign()
    cos, sin = zoom * angle.cos(), zoom * angle.sin()
    warp = torch.stack([cos * mirror, -sin, uniform(0.15), sin * mirror, cos, uniform(0.15)], dim=1).view(-1, 2, 3)
    grid = F.affine_grid(warp, [len(crops), 1, *crops.shape[1:]], align_corners=False)
    moved = F.grid_sample(crops[:, None].float(), grid, padding_mode="border", align_corners=False)[:, 0]
    lit = (moved - 128) * uniform(0.5).exp()[:, None, None] + 128 + uniform(40)[:, None, None]
    axis = torch.linspace(-1, 1, crops.shape[-1], device=crops.device)
    rows, columns = ((axis - uniform(1.4)[:, None]).abs() < 0.3 for _ in range(2))
    return lit.clamp(0, 255).masked_fill(rows[:, :, None] & columns[:, None, :], 128)


@torch.inference_mode()
def correct(model: nn.Module, crops: Tensor, votes: Tensor) -> Tensor:
    """Whether each prediction is the expression with the most votes."""
    model.eval()
    return torch.cat([model(batch) for batch in crops.split(BATCH)]).argmax(dim=1) == votes.argmax(dim=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--imagenet", type=Path, help="starting weights, if not the hub's")
    args = parser.parse_args()

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    crops, votes = (tensor.to(device) for tensor in read_split(args.data, "train"))
    valid = [tensor.to(device) for tensor in read_split(args.data, "valid")]
    start = args.imagenet or hub.fetch(hub.pin("timm/resnet18.a1_in1k")) / "model.safetensors"
    network, head = FaceNetwork(start, soften=True), nn.Linear(512, len(EXPRESSIONS))
    model = nn.Sequential(network, nn.Dropout(0.2), head).to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    steps = args.epochs * math.ceil(len(crops) / BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps, pct_start=0.1)

    best = 0.0
    for epoch in range(args.epochs):
        model.train()
        for batch in torch.randperm(len(crops), device=device).split(BATCH):
            pictures = jitter(crops[batch])
            with torch.autocast(device, torch.bfloat16):
                loss = F.cross_entropy(model(pictures), votes[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        accuracy = correct(model, *valid).float().mean().item()
        print(f"epoch {epoch + 1}: validation accuracy {accuracy:.1%}", flush=True)
        if accuracy > best:
            best = accuracy
            state = network.resnet.state_dict() | head.state_dict(prefix="fc.")
            halves = {name: (v.half() if v.ndim > 1 else v).contiguous() for name, v in state.items()}
            save_file(halves, args.output, {"format_version": "1", "expressions": ",".join(EXPRESSIONS)})


if __name__ == "__main__":
    main()
