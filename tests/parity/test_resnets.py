"""Random ResNets from transformers and timm: the loss, every gradient, the export, and the preprocessing."""

import re

import timm
import torch
import transformers
from classifiers import ClassifierCase
from PIL import Image

SIDE, CLASSES = 40, ["ant", "bee", "cat", "dog", "eel"]
NORMALISED = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
# timm's are of full width. Among so many ReLUs one may round to the other side of 0, and PyTorch's own fp32
# gradient is then up to 2% off its fp64 one.
WIDE = 0.05


def disturb(model):
    """A 0 or a 1 can hide a missing term. Norms that end a bottleneck are damped, as in test_networks."""
    for name, value in model.state_dict().items():
        if value.dim() == 1:
            value += 0.1 * torch.randn_like(value)
            value *= 0.2 if re.search(r"(bn3|layer.2.normalization)\.(weight|bias)", name) else 1
    return model


class ResNets(ClassifierCase):
    def save_from_transformers(self, layer_type, depths):
        config = transformers.ResNetConfig(
            embedding_size=4,
            hidden_sizes=[(16 if layer_type == "bottleneck" else 4) << stage for stage in range(len(depths))],
            depths=depths,
            layer_type=layer_type,
            id2label=dict(enumerate(CLASSES)),
        )
        disturb(transformers.ResNetForImageClassification(config)).save_pretrained(self.folder / "model")
        processor = transformers.ConvNextImageProcessor(
            size={"shortest_edge": SIDE}, crop_pct=1.0, **NORMALISED
        )
        processor.save_pretrained(self.folder / "model")

    def save_from_timm(self, name, **preprocessing):
        model = disturb(timm.create_model(name, num_classes=len(CLASSES), zero_init_last=False))
        model.pretrained_cfg |= {"input_size": (3, SIDE, SIDE), "crop_pct": 1.0, **preprocessing}
        timm.models._hub.save_for_hf(
            model, self.folder / "model", {"label_names": CLASSES}, safe_serialization=True
        )

    def test_transformers_basic(self):
        self.save_from_transformers("basic", [2, 2, 2, 2])
        self.compare_step(SIDE, CLASSES)

    def test_transformers_three_stages(self):
        self.save_from_transformers("basic", [1, 1, 1])
        self.compare_step(SIDE, CLASSES)

    def test_transformers_bottleneck(self):
        self.save_from_transformers("bottleneck", [3, 4, 6, 3])
        self.compare_step(SIDE, CLASSES)

    def test_timm_basic(self):
        self.save_from_timm("resnet18")
        self.compare_step(SIDE, CLASSES, WIDE)

    def test_timm_bottleneck(self):
        self.save_from_timm("resnet50")
        self.compare_step(SIDE, CLASSES, WIDE)

    def compare_preprocessing(self, tolerance):
        """On noise, where a cut that is one pixel off gives another image. The export must do the same."""
        paths = []
        for name, height, width, orientation in [
            ("a.png", 57, 91, 1),
            ("b.jpg", 230, 183, 6),
            ("c.webp", 21, 26, 3),
        ]:
            exif = Image.Exif()
            exif[0x112] = orientation
            paths.append(self.folder / name)
            coarse = torch.randint(256, (height // 4, width // 4, 3), dtype=torch.uint8).numpy()
            Image.fromarray(coarse).resize((width, height), Image.NEAREST).save(paths[-1], exif=exif)
        exported = self.folder / f"exported-{len(list(self.folder.iterdir()))}"
        self.mpdist("export", "model", exported)
        for folder in (self.folder / "model", exported):
            self.compare_predictions("model", folder, paths, tolerance)

    def test_transformers_preprocessing(self):
        self.save_from_transformers("basic", [1, 1, 1])
        square = {"height": SIDE, "width": SIDE}
        for processor in [
            transformers.ConvNextImageProcessor(size={"shortest_edge": SIDE}, crop_pct=0.92, **NORMALISED),
            transformers.ViTImageProcessor(size={"height": 30, "width": SIDE}),
            transformers.DeiTImageProcessor(size={"height": 47, "width": 47}, crop_size=square),
            transformers.BitImageProcessor(size={"shortest_edge": 43}, crop_size=square, do_normalize=False),
        ]:
            with self.subTest(type(processor).__name__):
                processor.save_pretrained(self.folder / "model")
                self.compare_preprocessing(1e-3)

    def test_timm_preprocessing(self):
        for mode, interpolation in ("center", "bicubic"), ("squash", "bilinear"):
            with self.subTest(mode):
                self.save_from_timm("resnet18", crop_pct=0.92, crop_mode=mode, interpolation=interpolation)
                self.compare_preprocessing(1e-3)
