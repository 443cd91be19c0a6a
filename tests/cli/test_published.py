"""Hugging Face folders of image classifiers: what is read, what is refused, and the round trip."""

import array
import json
import shutil
import struct

from support import RESNET, Case, floats, main, read_safetensors, write_npy
from test_images import png

SMALL = {**RESNET, "layers": 18, "stem": "large", "image_height": 16, "channels": 3}
PREPROCESSING = (
    "image_height",
    "image_width",
    "image_resize",
    "image_filter",
    "image_crop",
    "image_rounding",
)
CONFIG, PROCESSOR, WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class Published(Case):
    def use(self, model):
        self.configure(
            model, data={"train": "synthetic"}, train={"steps": 1, "batch": 3}, precision={"dtype": "bf16"}
        )

    def export(self, model=SMALL, name="model", **changes):
        self.use({**model, **changes})
        self.train(run=f"{name}-run")
        return self.mpdist("export", f"{name}-run", name).text

    def read(self, file, folder="model"):
        return json.loads((self.folder / folder / file).read_text())

    def write(self, file, content):
        (self.folder / "model" / file).write_text(json.dumps(content))

    def settings(self, model="model"):
        return self.json("inspect", model)["model"]

    def rewrite_weights(self, rename):
        """`rename` gives a tensor's new name, or None to drop it."""
        path = self.folder / "model" / WEIGHTS
        data, tensors = path.read_bytes(), read_safetensors(path)
        old, header, body = json.loads(data[8 : 8 + struct.unpack("<Q", data[:8])[0]]), {}, b""
        for name in filter(rename, tensors):
            header[rename(name)] = {**old[name], "data_offsets": [len(body), len(body) + len(tensors[name])]}
            body += tensors[name]
        text = json.dumps(header).encode()
        path.write_bytes(struct.pack("<Q", len(text)) + text + body)

    def assert_loads_back(self, name="model"):
        self.assertEqual(self.settings(name), self.settings(f"{name}-run"))
        self.mpdist("export", name, f"{name}-again")
        for file in (self.folder / name).iterdir():
            self.assertTrue(
                file.read_bytes() == (self.folder / f"{name}-again" / file.name).read_bytes(), file
            )

    def test_an_export_has_transformers_names_and_layout(self):
        self.assertIn("for transformers", self.export(layers=50, image_mean=MEAN, image_std=STD))
        config, stored = self.read(CONFIG), read_safetensors(self.folder / "model" / WEIGHTS)
        self.assertEqual((config["depths"], config["hidden_sizes"]), ([3, 4, 6, 3], [16, 32, 64, 128]))
        self.assertEqual((config["id2label"]["2"], config["label2id"]["LABEL_2"]), ("LABEL_2", 2))
        own = self.tensors("model-run")
        self.assertEqual(
            stored["resnet.encoder.stages.2.layers.0.shortcut.normalization.running_var"],
            own["weights/layer3.0.downsample.1.running_var"],
        )
        values = floats(own["weights/layer2.3.conv2.weight"])  # [8, 3, 3, 8]
        turned = [
            values[72 * out + 8 * pixel + at] for out in range(8) for at in range(8) for pixel in range(9)
        ]
        self.assertEqual(
            stored["resnet.encoder.stages.1.layers.3.layer.1.convolution.weight"],
            array.array("f", turned).tobytes(),
        )
        self.assert_loads_back()
        # Three ranks read ranges that end inside filters.
        self.use({})
        self.train("model.from=model", ranks=3)
        self.train("model.from=model-run", ranks=3, run="direct")
        self.assertTrue(self.tensors() == self.tensors("direct"))

    def test_every_preprocessing_loads_back(self):
        for name, changes in {
            "ConvNext": {"image_crop": 0.9, "image_filter": "bicubic", "layers": 8, "channels": 1},
            "Bit": {"image_height": 384, "image_crop": 0.95, "width": 1, "image_rounding": "timm"},
            "ViT": {"image_width": 20},
            "DeiT": {"image_width": 24, "image_crop": 0.7, "image_resize": "stretch"},
        }.items():
            with self.subTest(name):
                self.export(name=name, **changes)
                self.assertEqual(self.read(PROCESSOR, name)["image_processor_type"], f"{name}ImageProcessor")
                self.assert_loads_back(name)
        (self.folder / "ConvNext").rename(self.folder / "model")
        self.write(PROCESSOR, self.read(PROCESSOR) | {"crop_pct": 0.5})
        self.assertEqual(self.settings()["image_crop"], 0.5)

    def test_what_neither_library_has_is_mpdists_own(self):
        self.assertIn(
            "mpdist alone, since transformers lacks a ResNet with a small stem", self.export(stem="auto")
        )
        self.assertEqual(self.read(CONFIG)["model_type"], "mpdist")
        self.assert_loads_back()

    def test_processors(self):
        self.export()
        centre = {"do_center_crop": True, "crop_size": {"height": 20, "width": 20}}
        for processor, expected in [
            ({"size": 24, "resample": 2}, (24, 24, "crop", "bilinear", 0.875)),
            ({"feature_extractor_type": "ConvNextFeatureExtractor"}, (384, 384, "stretch", "bicubic", 1)),
            ({"image_processor_type": "ViTImageProcessorFast", "size": 9}, (9, 9, "stretch", "bilinear", 1)),
            (
                {"image_processor_type": "ViTImageProcessor", "size": {"shortest_edge": 25}, **centre},
                (20, 20, "crop", "bilinear", 0.8),
            ),
        ]:
            self.write(PROCESSOR, {**processor, "image_mean": MEAN, "image_std": 0.25})
            found = self.settings()
            self.assertEqual([found[key] for key in PREPROCESSING], [*expected, "transformers"])
            self.assertEqual(
                (found["image_mean"], found["image_std"], found["stem"]), (MEAN, [0.25] * 3, "large")
            )
        (self.folder / "model" / PROCESSOR).unlink()
        self.assertIn(f"has no {PROCESSOR}", self.mpdist("export", "model", "again").text)

    def assert_refusals(self, file, cases):
        original = self.read(file)
        for change, saying in cases:
            with self.subTest(saying):
                self.write(file, original | change)
                self.refused("export", "model", "out", saying=f"{file}.*{saying}")
        self.write(file, original)

    def test_transformers_variants_are_refused_by_name(self):
        self.export()
        self.assert_refusals(
            CONFIG,
            [
                ({"model_type": "regnet"}, "regnet.*supported: gpt2, .*resnet"),
                ({"hidden_act": "gelu"}, "hidden_act"),
                ({"downsample_in_first_stage": True}, "downsample_in_first_stage"),
                ({"downsample_in_bottleneck": True}, "downsample_in_bottleneck"),
                ({"layer_type": "bottleneck"}, r"depths is \[2, 2, 2, 2\] with bottleneck"),
                ({"depths": [1, 3, 2, 2]}, "depths"),
                ({"depths": "none"}, "depths"),
                ({"hidden_sizes": [4, 8, 16, 16]}, r"hidden_sizes.*\[4, 8, 16, 32\]"),
                ({"problem_type": "multi_label_classification"}, "problem_type"),
            ],
        )
        self.assert_refusals(
            PROCESSOR,
            [
                ({"image_processor_type": "DetrImageProcessor"}, "DetrImageProcessor"),
                ({"resample": 1}, "resample is 1"),
                ({"rescale_factor": 1}, "rescale_factor"),
                ({"image_std": [1, "2", 3]}, "image_std"),
                ({"size": {"shortest_edge": 8, "longest_edge": 9}}, "size is"),
                ({"image_processor_type": "ViTImageProcessor"}, "needs do_center_crop"),
                ({"image_processor_type": "DeiTImageProcessor"}, "crop_size"),
            ],
        )
        self.write(CONFIG, self.read(CONFIG) | {"id2label": {"0": "cat", "1": "dog"}})
        self.refused(
            "inspect", "model", saying=r"classifier.1.bias is \[3\], but the configuration makes it \[2\]"
        )

    def test_a_folder_without_a_head_gets_a_new_one(self):
        self.export()
        self.rewrite_weights(
            lambda name: name.removeprefix("resnet.") if name.startswith("resnet.") else None
        )
        self.refused("export", "model", "out", saying="lacks the tensor fc")
        self.use({"from": "model"})
        self.assertIn("new head", self.train().text)
        self.rewrite_weights(lambda name: name.replace("stages.3.layers.1", "stages.3.layers.2"))
        self.refused("inspect", "model", saying="lacks the tensor resnet.encoder.stages.3.layers.1")

    def test_floats_in_another_range_than_the_models_are_refused(self):
        self.export(image_rounding="transformers")
        for name, values in {
            "right": [-1, 1],
            "unit": [0, 1],
            "bytes": [0, 255],
            "normal": [-2, 2.5],
        }.items():
            write_npy(self.folder / f"{name}.npy", "f", (2, 16, 16), values * 256)
            if name == "right":
                self.assertEqual(self.mpdist("predict", "model", "right.npy").stdout.count("label"), 2)
            else:
                self.refused(
                    "predict", "model", f"{name}.npy", saying=f"from {values[0]} to {values[1]}, but"
                )

    def test_folders_are_not_numbered_by_guess_for_a_model_without_names(self):
        self.export()
        self.write(CONFIG, {key: value for key, value in self.read(CONFIG).items() if "mpdist" not in key})
        weights = self.folder / "model" / WEIGHTS  # their header also tells that mpdist trained them
        weights.write_bytes(weights.read_bytes().replace(b'"mpdist', b'"others'))
        self.use({"from": "model"})
        for root, names in {"all": "abc", "numbers": "02", "some": "ac"}.items():
            for name in names:
                (self.folder / root / name).mkdir(parents=True)
                for shade in range(4):
                    (self.folder / root / name / f"{shade}.png").write_bytes(
                        png([[shade + ord(name)] * 16] * 16)
                    )
            for words in (
                ["model", f"data.valid={root}"],
                ["test.yaml", f"data.train={root}", "data.valid_fraction=0.5"],
            ):
                if root == "some":
                    self.refused("eval", *words, saying="class 'a', which is not among the model's 3")
                else:
                    self.assertIn("accuracy", self.json("eval", *words))

    def test_timm(self):
        self.assertIn(
            "for timm", self.export(width=64, image_rounding="timm", image_crop=0.95, image_mean=MEAN)
        )
        self.assertIn("layer4.1.bn2.num_batches_tracked", read_safetensors(self.folder / "model" / WEIGHTS))
        self.assert_loads_back()
        config = self.read(CONFIG)
        self.write(CONFIG, config | {"label_names": ["cat", "dog", "owl"]})
        shutil.rmtree(self.folder / "model-again")
        self.mpdist("export", "model", "model-again")
        self.assertEqual(self.read(CONFIG, "model-again")["label2id"], {"cat": 0, "dog": 1, "owl": 2})
        self.assert_refusals(
            CONFIG,
            [
                ({"architecture": "resnet18d"}, "resnet18d.*supported: resnet18, resnet34"),
                ({"global_pool": "max"}, "global_pool"),
                ({"model_args": {"output_stride": 8}}, "output_stride"),
                *(
                    ({"pretrained_cfg": config["pretrained_cfg"] | {key: value}}, key)
                    for key, value in {
                        "crop_mode": "border",
                        "interpolation": "lanczos",
                        "input_size": 8,
                    }.items()
                ),
            ],
        )


if __name__ == "__main__":
    main()
