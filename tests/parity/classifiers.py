"""What the tests of image classifiers share: transformers and timm behind one call."""

import importlib.util
import json
from pathlib import Path

import huggingface_hub
import timm
import torch
import transformers
from PIL import Image
from support import DATA, Case
from torch.nn import functional

BATCH, VALID = 6, 5
SAMPLES = [
    "astronaut.png",
    "camera.png",
    "chelsea.png",
    "coffee.png",
    "motorcycle_left.png",
    "retina.jpg",
    "rocket.jpg",
]


class Oracle:
    """The model of a folder and its preprocessing, loaded as that library's users load them."""

    def __init__(self, folder):
        self.is_timm = "architecture" in json.loads((folder / "config.json").read_text())
        if self.is_timm:
            self.model = timm.create_model(f"local-dir:{folder}", pretrained=True)
            self.transform = timm.data.create_transform(**timm.data.resolve_model_data_config(self.model))
            self.classes = self.model.pretrained_cfg.get("label_names")
        else:
            self.model, notes = transformers.AutoModelForImageClassification.from_pretrained(
                folder, output_loading_info=True
            )
            assert not any(notes.values()), notes
            processor = transformers.AutoImageProcessor.from_pretrained(folder)
            self.transform = lambda image: processor(image, return_tensors="pt").pixel_values[0]
            self.classes = list(self.model.config.id2label.values())
        self.model.double().eval()

    def logits(self, images):
        result = self.model(torch.stack([self.transform(image) for image in images]).double())
        return result if self.is_timm else result.logits


class ClassifierCase(Case):
    def setUp(self):
        super().setUp()
        torch.manual_seed(0)

    def compare_step(self, side, classes, tolerance=1e-4):
        """One step of plain SGD at a rate of 1 from the folder `model`, whose images are `side` square and
        not cut, and whose `classes` are sorted. What the export's weights have lost is the gradient."""
        pixels = torch.randint(256, (BATCH + VALID, side, side, 3), dtype=torch.uint8).numpy()
        images, labels = list(map(Image.fromarray, pixels)), torch.arange(BATCH + VALID) % len(classes)
        for i, (image, label) in enumerate(zip(images, labels, strict=True)):
            folder = self.folder / ("train" if i < BATCH else "valid") / classes[label]
            folder.mkdir(parents=True, exist_ok=True)
            image.save(folder / f"{i}.png")
        self.configure(
            {"from": "model"},
            data={"train": "train", "valid": "valid"},
            train={"steps": 1, "batch": BATCH, "micro_batch": BATCH},
            precision={"dtype": "fp32"},
            optimizer={"type": "sgd", "lr": 1, "momentum": 0, "weight_decay": 0, "clip": "none"},
        )
        self.train()
        self.mpdist("export", "run", "exported")
        oracle, exported = Oracle(self.folder / "model"), Oracle(self.folder / "exported")
        self.assertEqual((exported.is_timm, exported.classes), (oracle.is_timm, oracle.classes))

        def assert_validates_as(model, event):
            loss = functional.cross_entropy(model.logits(images[BATCH:]), labels[BATCH:]).item()
            self.assertAlmostEqual(event["loss"] / loss, 1, delta=1e-5)

        assert_validates_as(oracle, self.events("eval")[0])
        assert_validates_as(exported, self.events("eval")[-1])
        oracle.model.train()
        loss = functional.cross_entropy(oracle.logits(images[:BATCH]), labels[:BATCH])
        loss.backward()
        self.assertAlmostEqual(self.events()[0]["loss"], loss.item(), delta=1e-5)
        after = exported.model.state_dict()
        parameters = dict(oracle.model.named_parameters())
        for name, value in parameters.items():
            error = (value.detach() - after[name] - value.grad).norm()
            # Softmax ignores the keys' bias, so its gradient is only the rounding of a sum like the queries'.
            size = parameters[name.replace("k_proj.bias", "q_proj.bias")].grad.norm()
            self.assertLess(error, tolerance * size + 1e-7 * value.norm(), name)
        for name, value in oracle.model.named_buffers():
            if "running" in name:
                torch.testing.assert_close(after[name], value, rtol=1e-4, atol=1e-6)

    def compare_predictions(self, model, folder, paths, tolerance):
        """`predict` gives the oracle's classes and scores. Returns the largest difference."""
        oracle = Oracle(folder)
        lines = self.mpdist("predict", model, *paths).stdout.splitlines()
        differences = []
        for path, line in zip(paths, map(json.loads, lines), strict=True):
            with torch.no_grad():
                scores = oracle.logits([transformers.image_utils.load_image(str(path))])[0].softmax(0)
            best = int(scores.argmax())
            self.assertEqual(line["label"], oracle.classes[best] if oracle.classes else best, path)
            differences.append(abs(line["score"] - scores[best].item()))
            self.assertLess(differences[-1], tolerance, path)
        return max(differences)

    def photographs(self):
        paths = sorted((DATA / "bccd").rglob("*.jpg"))[:3] if DATA else []
        package = importlib.util.find_spec("skimage")
        paths += [Path(package.origin).parent / "data" / name for name in SAMPLES] if package else []
        if not paths:
            self.skipTest("there are no photographs: set MPDIST_DATA, or install scikit-image")
        return paths

    def predicts_as_published(self, name):
        paths = self.photographs()
        folder = Path(huggingface_hub.snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))
        self.mpdist("export", name, "exported")
        for oracle in (folder, self.folder / "exported"):
            difference = self.compare_predictions(name, oracle, paths, 0.03)
        print(name, f"scores of {len(paths)} photographs differ by at most {difference:.4f}")
