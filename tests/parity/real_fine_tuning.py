"""A published ResNet, tuned on a thousand Fashion-MNIST images by mpdist in fp16 and by PyTorch in fp32."""

import gzip
import math
from pathlib import Path

import numpy
import timm
import torch
from PIL import Image
from support import Case
from torch.nn import functional

NAME, FOLDER = "timm/resnet18.a1_in1k", Path("/usr/share/datasets/fashion-mnist")
IMAGES, SIDE, EPOCHS, BATCH, MICRO_BATCH, RATE, WARMUP = 1000, 96, 5, 50, 25, 1e-3, 5


def read(part):
    images, labels = (
        numpy.frombuffer(
            gzip.decompress((FOLDER / f"{part}-{kind}-ubyte.gz").read_bytes()), "u1", offset=start
        )
        for kind, start in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return images.reshape(-1, 28, 28), labels.astype("i8")


def pytorch_accuracy(train, test):
    torch.manual_seed(0)
    model = timm.create_model(f"hf-hub:{NAME}", pretrained=True, num_classes=10)
    preprocessing = timm.data.resolve_model_data_config(model) | {"input_size": (3, SIDE, SIDE)}
    transform = timm.data.create_transform(**preprocessing)

    def logits(images):
        return model(torch.stack([transform(Image.fromarray(image).convert("RGB")) for image in images]))

    steps = EPOCHS * math.ceil(IMAGES / BATCH)
    optimizer = torch.optim.AdamW(model.parameters(), RATE, betas=(0.9, 0.95), weight_decay=0)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda done: (done + 1) / WARMUP if done < WARMUP else (steps - done) / (steps - WARMUP)
    )
    for _ in range(EPOCHS):
        for batch in torch.randperm(IMAGES).split(BATCH):
            for part in batch.split(MICRO_BATCH):
                labels = torch.from_numpy(train[1][part.numpy()])
                loss = functional.cross_entropy(logits(train[0][part.numpy()]), labels, reduction="sum")
                (loss / len(batch)).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    model.eval()
    with torch.no_grad():
        classes = torch.cat([logits(images).argmax(1) for images in numpy.split(test[0], 100)])
    return (classes.numpy() == test[1]).mean()


class FineTuning(Case):
    def test_fp16_on_two_ranks_comes_within_a_point_of_pytorch(self):
        if not FOLDER.exists():
            self.skipTest("dataset-fashion-mnist is not installed")
        train, test = [array[:IMAGES] for array in read("train")], read("t10k")
        expected = pytorch_accuracy(train, test)
        for name, array in zip(("x", "y", "test-x", "test-y"), (*train, *test), strict=True):
            numpy.save(self.folder / f"{name}.npy", array)
        self.configure(
            {"from": NAME, "image_height": SIDE},
            data={
                "train": "x.npy",
                "train_targets": "y.npy",
                "valid": "test-x.npy",
                "valid_targets": "test-y.npy",
            },
            train={"steps": None, "epochs": EPOCHS, "batch": BATCH, "micro_batch": MICRO_BATCH},
            optimizer={"lr": RATE},
            schedule={"type": "linear", "warmup": WARMUP},
            precision={"init_scale": 65536},
            eval={"samples": 100},
        )
        job = self.start(self.command(["test.yaml"], 2))
        self.assertIn("new head", "".join(job.communicate()))
        self.assertEqual(job.returncode, 0)
        accuracy = self.json("eval", "test.yaml", "eval.samples=all", ranks=2)["accuracy"]
        print(f"accuracy on 10,000 test images: mpdist {accuracy:.2%}, PyTorch {expected:.2%}")
        self.assertAlmostEqual(accuracy, expected, delta=0.01)
