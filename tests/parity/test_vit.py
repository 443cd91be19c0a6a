"""Random Vision Transformers from transformers: the loss, every gradient and the export."""

import json

import torch
import transformers
from classifiers import ClassifierCase
from PIL import Image

SIDE, CLASSES = 24, ["ant", "bee", "cat", "dog", "eel"]


class Vit(ClassifierCase):
    def save(self, kind=transformers.ViTForImageClassification, height=SIDE, width=SIDE, noise=0.2, **sizes):
        usual = {"hidden_size": 32, "num_hidden_layers": 2, "patch_size": 8, "intermediate_size": 48}
        config = transformers.ViTConfig(
            num_attention_heads=2,
            image_size=width if height == width else (height, width),
            id2label=dict(enumerate(CLASSES)),
            **usual | sizes,
        )
        model = kind(config)
        for value in model.state_dict().values():  # large enough to tell the two GELUs apart
            value += noise * torch.randn_like(value)
        model.save_pretrained(self.folder / "model")
        processor = transformers.ViTImageProcessor(size={"height": height, "width": width})
        processor.save_pretrained(self.folder / "model")

    def test_a_step_and_its_export(self):
        self.save()
        self.compare_step(SIDE, CLASSES)

    def test_patches_as_wide_as_those_of_the_published_models(self):
        self.save(height=32, width=32, patch_size=16, hidden_size=768, num_hidden_layers=1, noise=0.01)
        self.compare_step(32, CLASSES)

    def test_oblong_images_are_stretched_alike_before_and_after_an_export(self):
        self.save(height=16)
        path = self.folder / "noise.png"
        Image.fromarray(torch.randint(256, (37, 61, 3), dtype=torch.uint8).numpy()).save(path)
        self.mpdist("export", "model", "exported")
        for folder in ("model", "exported"):
            self.compare_predictions(folder, self.folder / folder, [path], 5e-3)

    def test_a_backbone_gets_a_head_and_a_model_without_biases_is_exported(self):
        self.save(transformers.ViTModel)
        self.configure({"from": "model", "outputs": 3}, data={"train": "synthetic"}, train={"steps": 1})
        self.assertIn("new head", self.train().text)
        own = {"type": "vit", "layers": 1, "width": 16, "heads": 2, "bias": False, "dropout": 0.1}
        self.configure(own, train={"steps": 1})
        self.train(run="own")
        path = self.folder / "grey.png"
        Image.new("RGB", (32, 32), (200, 90, 10)).save(path)
        self.mpdist("export", "own", "exported")
        model = transformers.pipeline("image-classification", self.folder / "exported")
        prediction = json.loads(self.mpdist("predict", "own", path).stdout)
        self.assertAlmostEqual(model(str(path))[0]["score"], prediction["score"], delta=1e-3)
