"""The convolutional, recurrent and adversarial families against PyTorch, in double precision.

The images are few and small, since one ReLU whose input rounds to the other side of 0 moves a gradient by 1%.
"""

import json
import re

import numpy
import torch
from peer_networks import Discriminator, Generator, Lstm, ResNet
from safetensors.torch import save_file
from support import Case
from torch.nn import functional

STEPS, BATCH, MICRO_BATCH = 10, 12, 4
EPSILON = 1e-5  # keeps Adam from making whole steps out of gradients that are rounding errors
NOISE = 6  # the purpose, in kernels/random.h


def distance(own, oracle):
    return float((own - oracle).norm() / oracle.norm())


def random_bits(key, index):
    bits = (key + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> shift) * factor % 2**64
    return bits ^ bits >> 31


def noise(places, width):
    key = random_bits(random_bits(0, 0), NOISE)
    bits = [[random_bits(random_bits(key, place), i) for i in range(width)] for place in places]
    high, low = (
        torch.tensor([[part(value) / 2**24 for value in row] for row in bits], dtype=torch.float64)
        for part in (lambda value: (value >> 40) + 1, lambda value: value % 2**24)
    )
    return (-2 * high.log()).sqrt() * (2 * torch.pi * low).cos()


def own_name(name):
    name = re.sub(r"lstm\.(weight|bias)_ih_l(\d+)", r"layers.\2.input.\1", name)
    return re.sub(r"lstm\.weight_hh_l(\d+)", r"layers.\1.recurrent.weight", name)


def as_stored(value):
    return value.permute(0, 2, 3, 1) if value.dim() == 4 else value


def saved(tensors, group, name, like):
    flat = torch.frombuffer(bytearray(tensors[f"{group}/{own_name(name)}"]), dtype=torch.float32).double()
    shaped = flat.view(as_stored(like).shape)
    return shaped.permute(0, 3, 1, 2) if like.dim() == 4 else shaped


class Parity(Case):
    def setUp(self):
        super().setUp()
        torch.manual_seed(0)

    def use(self, model, steps=STEPS, **arrays):
        for key, values in arrays.items():
            numpy.save(self.folder / f"{key}.npy", values.numpy())
        self.configure(
            model,
            data={"shuffle": False, "valid_fraction": 0, **{key: f"{key}.npy" for key in arrays}},
            train={"steps": steps, "batch": BATCH, "micro_batch": MICRO_BATCH},
            precision={"dtype": "fp32"},
            optimizer={"lr": 1e-3, "weight_decay": 0.1, "clip": "none", "eps": EPSILON},
        )

    def start_from(self, state):
        """Norms are disturbed, since a 0 or a 1 can hide a missing term. Those that end a bottleneck are
        damped: otherwise PyTorch's own fp32 gradient of ResNet-50 is up to 14% off its fp64 one."""
        for name, value in state.items():
            if re.search(r"(bn\d|norm|downsample.1)\.(weight|bias)", name):
                value.data = (
                    ((value + 0.1 * torch.randn_like(value)) * (0.2 if "bn3" in name else 1)).float().double()
                )
        self.train("train.steps=1", run="any")
        # mpdist's own type of folder, whose tensors have the graph's names and layout in every family.
        settings = json.loads((self.checkpoint("any") / "manifest.json").read_text())["state"]["model"]
        (self.folder / "model").mkdir()
        config = {
            "model_type": "mpdist",
            "mpdist_model": settings,
            "mpdist_bytes": settings["model.type"] == "lstm",
        }
        (self.folder / "model/config.json").write_text(json.dumps(config))
        stored = {own_name(name): as_stored(value).float().contiguous() for name, value in state.items()}
        save_file(stored, self.folder / "model/model.safetensors")

    def compare(self, oracle, losses_of, steps=STEPS):
        """`losses_of(samples)` gives each objective's loss, by the prefix of the tensors that it trains."""
        state = {
            name: value
            for name, value in oracle.double().state_dict(keep_vars=True).items()
            if not re.search("num_batches|bias_hh", name)
        }
        self.start_from(state)
        self.train(
            "model.from=model",
            "train.steps=1",
            "optimizer.type=sgd",
            "optimizer.momentum=0.5",
            "optimizer.weight_decay=0",
            run="once",
        )
        self.train("model.from=model", ranks=2)
        first, last = self.tensors("once"), self.tensors()
        self.assertEqual(
            {name for name in last if name.startswith("weights/")},
            {f"weights/{own_name(name)}" for name in state},
        )
        trained = {name: value for name, value in state.items() if value.requires_grad}
        start = {name: value.detach().clone() for name, value in state.items()}

        groups = [{"params": [value], "weight_decay": 0.1 * (value.dim() > 1)} for value in trained.values()]
        optimizer = torch.optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.95), eps=EPSILON)
        self.assertEqual(len(self.events()), steps)
        for step, event in enumerate(self.events()):
            optimizer.zero_grad()
            totals = {}
            for at in range(step * BATCH, (step + 1) * BATCH, MICRO_BATCH):
                for prefix, loss in losses_of(range(at, at + MICRO_BATCH)).items():
                    share = loss * MICRO_BATCH / BATCH
                    share.backward(
                        inputs=[trained[name] for name in trained if name.startswith(prefix)],
                        retain_graph=True,
                    )
                    totals[prefix] = totals.get(prefix, 0) + share.item()
            for prefix, loss in totals.items():
                self.assertAlmostEqual((event[prefix] if prefix else event)["loss"], loss, delta=1e-5)
            for name, value in trained.items() if step == 0 else ():  # SGD's first velocity is the gradient
                self.assertLess(distance(saved(first, "sgd.momentum", name, value), value.grad), 1e-4, name)
            optimizer.step()
        for name, value in state.items():
            change = value.detach() - start[name]
            self.assertLess(distance(saved(last, "weights", name, value) - start[name], change), 1e-3, name)

    def resnet(self, model, oracle, shape, steps=STEPS):
        count = steps * BATCH
        images, labels = torch.randn(count + 5, *shape), torch.arange(count + 5) % 7
        self.use(
            {"type": "resnet", **model},
            steps,
            train=images[:count],
            train_targets=labels[:count],
            valid=images[count:],
            valid_targets=labels[count:],
        )
        images = images.double().permute(0, 3, 1, 2)
        self.compare(oracle, lambda samples: {"": oracle(images[samples], labels[samples])}, steps)
        loss = oracle.eval()(images[count:], labels[count:]).item()
        self.assertAlmostEqual(self.events("eval")[-1]["loss"] / loss, 1, delta=1e-5)

    def test_resnet_14(self):
        self.resnet({"layers": 14, "width": 6}, ResNet([2, 2, 2], 6, 1, 7), (7, 10, 1))

    def test_resnet_18_with_the_stem_for_large_images(self):
        self.resnet({"layers": 18, "width": 4}, ResNet([2, 2, 2, 2], 4, 3, 7, large=True), (70, 65, 3), 2)

    def test_resnet_50(self):
        self.resnet({"layers": 50, "width": 4}, ResNet([3, 4, 6, 3], 4, 3, 7, bottleneck=True), (9, 10, 3), 1)

    def test_lstm_and_its_greedy_text(self):
        context, oracle = 9, Lstm(2, 20, 256)
        for name, value in oracle.named_parameters():
            if "bias_hh" in name:
                value.data.zero_()
        self.use({"type": "lstm", "layers": 2, "width": 20, "context": context})
        tokens = torch.tensor(list((self.folder / "text.txt").read_bytes()))
        inputs, targets = (tokens[first:].unfold(0, context, context) for first in (0, 1))
        self.compare(oracle, lambda samples: {"": oracle(inputs[samples], targets[samples])})

        self.train("optimizer.lr=0.03", "train.steps=60", run="long")
        weights = self.tensors("long")
        for name, value in oracle.named_parameters():
            if "bias_hh" not in name:
                value.data.copy_(saved(weights, "weights", name, value))
        text = list(b"a prompt longer than the context, and ")
        sampled = self.mpdist(
            "sample", "long", "--prompt", bytes(text).decode(), "--tokens", 30, "--temperature", 0
        )
        for _ in range(30):
            text.append(int(oracle.logits(torch.tensor([text]))[0, -1].argmax()))
        self.assertEqual(sampled.stdout, bytes(text).decode() + "\n")

    def test_dcgan(self):
        levels, latent = [(3, 19, 22), (5, 9, 11), (10, 4, 5)], 7
        images = torch.rand(STEPS * BATCH, 19, 22, 3) * 2 - 1
        self.use({"type": "dcgan", "width": 5, "latent": latent}, train=images)
        oracle = torch.nn.ModuleDict(
            {"generator": Generator(levels, latent), "discriminator": Discriminator(levels)}
        )

        def losses_of(samples):
            real = oracle.discriminator(images[samples].double().permute(0, 3, 1, 2))
            made = oracle.discriminator(oracle.generator(noise(samples, latent)))
            return {
                "discriminator": (functional.softplus(-real) + functional.softplus(made)).mean(),
                "generator": functional.softplus(-made).mean(),
            }

        self.compare(oracle, losses_of)
