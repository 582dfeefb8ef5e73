"""Feed the dataset of 3_dataset.py to a PyTorch model of your own."""

import torch

import r3dg

loader = torch.utils.data.DataLoader(r3dg.UtteranceDataset("my-dataset", "train"), 8, collate_fn=r3dg.collate)
model = torch.nn.Linear(768 + 512, 1)
optimiser = torch.optim.AdamW(model.parameters())

for batch in loader:
    means = [batch[name].sum(1) / batch[f"{name}_mask"].sum(1, keepdim=True).clamp(min=1) for name in ("audio", "face")]
    loss = torch.nn.functional.l1_loss(model(torch.cat(means, dim=1))[:, 0], batch["label"])
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    print(f"loss {loss.item():.3f}")
