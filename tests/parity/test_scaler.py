"""The loss scale against PyTorch's GradScaler."""

import torch
from support import MLP, Case


class Scaler(Case):
    def test_the_scaler_follows_grad_scaler(self):
        overflows = {2, 3, 9, 13, 14, 15, 24}
        self.configure(
            MLP,
            train={"steps": 36},
            precision={"init_scale": 256, "growth_interval": 4},
            debug={"overflow": [{"step": step, "rank": step % 2} for step in overflows]},
        )
        self.train(ranks=2)
        self.assertEqual(self.column("step"), list(range(1, 37)))
        self.assertEqual({event["step"] for event in self.events() if event["skipped"]}, overflows)
        weight = torch.nn.Parameter(torch.zeros(1))
        optimizer, scaler = (
            torch.optim.SGD([weight], lr=1),
            torch.amp.GradScaler("cpu", init_scale=256, growth_interval=4),
        )
        for event in self.events():
            self.assertEqual(event["scale"], scaler.get_scale())
            optimizer.zero_grad()
            scaler.scale(-weight.sum() * (torch.inf if event["step"] in overflows else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
            self.assertEqual(event["updates"], weight.item())
