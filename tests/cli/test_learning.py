"""Every family learns, and alike in every precision."""

import random
import struct
import zlib

from support import DCGAN, MODELS, Case, main, write_npy

DTYPES = ("fp32", "fp16", "bf16")
ARRAYS = {"train": "x.npy", "train_targets": "y.npy"}
SAMPLES = 120


def predict(kind, left, above, corner):
    """What a PNG filter of that kind subtracts from a byte."""
    nearest = min((left, above, corner), key=lambda byte: abs(left + above - corner - byte))
    return (0, left, above, (left + above) // 2, nearest)[kind]


def read_grey_png(path):
    data, packed, at = path.read_bytes(), b"", 8
    width, height = struct.unpack(">II", data[16:24])
    while at < len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        packed += data[at + 8 : at + 8 + length] if kind == b"IDAT" else b""
        at += length + 12
    lines, rows = zlib.decompress(packed), [[0] * (width + 1)]
    for start in range(0, height * (width + 1), width + 1):
        above, row = rows[-1], [0]
        for x in range(1, width + 1):
            row.append((lines[start + x] + predict(lines[start], row[-1], above[x], above[x - 1])) % 256)
        rows.append(row)
    return [row[1:] for row in rows[1:]]


class Learning(Case):
    def write_points(self):
        """The targets are three of the five inputs."""
        draw = random.Random(0)
        points = [[draw.gauss(0, 1) for _ in range(5)] for _ in range(SAMPLES)]
        write_npy(self.folder / "x.npy", "f", (SAMPLES, 5), [x for point in points for x in point])
        write_npy(self.folder / "y.npy", "f", (SAMPLES, 3), [x for point in points for x in point[:3]])

    def write_bands(self):
        """A bright band lies across an image of 8 x 8, where its class says."""
        draw, labels = random.Random(0), [number % 3 for number in range(SAMPLES)]
        pixels = [draw.gauss(at // 22 == label, 0.5) for label in labels for at in range(64)]
        write_npy(self.folder / "x.npy", "f", (SAMPLES, 8, 8), pixels)
        write_npy(self.folder / "y.npy", "i", (SAMPLES,), labels)

    def assert_loss_falls(self, model, **sections):
        self.configure(model, train={"steps": 40}, **sections)
        for dtype in DTYPES:
            run, exact_run = f"{model['type']}-{dtype}", f"{model['type']}-fp32"
            self.train(f"precision.dtype={dtype}", run=run)
            losses = self.column("loss", run)
            self.assertEqual(len(losses), 40)
            self.assertLess(losses[-1], 0.6 * losses[0], run)
            if model["type"] == "resnet":  # its loss falls to nearly 0, where ratios mean nothing
                for own, exact in zip(losses, self.column("loss", exact_run), strict=True):
                    self.assertAlmostEqual(own, exact, delta=0.15 * losses[0], msg=run)
            else:
                self.assert_losses_close(run, exact_run, 0.05)

    def assert_generator_learns(self):
        """A GAN's losses say little, so this looks at what it draws. Real images are bright on top."""
        draw = random.Random(0)
        pixels = [draw.gauss(0.7 if at < 128 else -0.7, 0.1) for _ in range(SAMPLES) for at in range(256)]
        write_npy(self.folder / "x.npy", "f", (SAMPLES, 16, 16), pixels)
        self.configure(
            {**DCGAN, "width": 8, "channels": 1},
            data={"train": "x.npy", "valid_fraction": 0},
            train={"steps": 200},
            optimizer={"betas": [0.5, 0.999]},
        )
        self.train("train.steps=1", run="untrained")
        self.assertLess(abs(self.contrast("untrained")), 20)
        for dtype in DTYPES:
            self.train(f"precision.dtype={dtype}", run=dtype)
            self.assertGreater(self.contrast(dtype), 60, dtype)

    def contrast(self, run):
        """The mean shade of the drawn images' top halves less that of their bottom halves; 178 if real."""
        rows = read_grey_png(self.folder / run / "samples.png")
        self.assertEqual(len(rows), 8 * 18 + 2)  # 8 images, with gaps of 2 that are alike in every row
        top, bottom = (
            sum(sum(rows[first + 18 * image + y]) for image in range(8) for y in range(8))
            for first in (2, 10)
        )
        return (top - bottom) / (64 * 128)

    def test_every_model_learns_in_every_precision(self):
        arrays = {"mlp": self.write_points, "resnet": self.write_bands}
        for model in MODELS:
            with self.subTest(model["type"]):
                if model["type"] == "dcgan":
                    self.assert_generator_learns()
                elif model["type"] in arrays:
                    arrays[model["type"]]()
                    self.assert_loss_falls(model, data=ARRAYS, optimizer={"lr": 0.01})
                else:
                    self.assert_loss_falls(model, optimizer={"lr": 0.02} if model["type"] == "lstm" else {})


if __name__ == "__main__":
    main()
