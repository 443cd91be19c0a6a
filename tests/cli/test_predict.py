"""`mpdist predict`, and `mpdist eval` with a MODEL alone."""

import gzip
import json
import math
import os
import random
import shutil
import subprocess

from support import BIN, DCGAN, ENCODER, GPT2, LLAMA, LSTM, MLP, MODELS, ROOT, Case, files_in, main, write_npy
from test_images import CLASSES, banded, idx, png
from test_text import CHATML, WithTokenizer

SMALL_RESNET = {"type": "resnet", "layers": 8, "width": 4, "image_height": 8, "channels": 1}
FP32 = {"dtype": "fp32"}


class Predicting(Case):
    def predict(self, *words, ranks=1):
        return [json.loads(line) for line in self.mpdist("predict", *words, ranks=ranks).stdout.splitlines()]

    def rejected(self, *words, saying, code=2, ranks=1):
        """With one message, and before any output."""
        result = self.mpdist("predict", *words, ranks=ranks, code=code)
        self.assertEqual((result.stdout, result.stderr.count("mpdist: ")), ("", 1), result.text)
        self.assertRegex(result.stderr, saying)

    def assert_same_answers(self, first, second):
        for own, other in zip(first, second, strict=True):
            self.assertEqual(own.keys(), other.keys())
            self.assertEqual([own.get("label"), own.get("text")], [other.get("label"), other.get("text")])
            numbers = ([line.get("score", 0), *line.get("values", [])] for line in (own, other))
            for value, reference in zip(*numbers, strict=True):
                self.assertAlmostEqual(value, reference, delta=1e-4)

    def assert_same_on_3_ranks(self, answers, *words, emulated=False):
        self.prefix = [ROOT / "tests/emulate"] if emulated else ()
        found = self.predict(*words, "--device", "cuda" if emulated else "cpu", ranks=3)
        self.prefix = ()
        self.assertEqual([line["input"] for line in found], [line["input"] for line in answers])
        self.assert_same_answers(found, answers)

    def train_on_photos(self, **model):
        """Returns the images of `test`, in byte order. They are 8 x 8, and stored as they are given."""
        draw, images = random.Random(0), {}
        for number in range(41):
            name = f"{'photos' if number < 30 else 'test'}/{CLASSES[number % 3]}/{number}.png"
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            images[name] = banded(number % 3 if number < 38 else (number + 1) % 3, 8, 8, draw)
            (self.folder / name).write_bytes(png(images[name]))
        self.configure(
            SMALL_RESNET | model,
            data={"train": "photos", "valid_fraction": 0.2, "crop": 1},
            train={"steps": 25},
            optimizer={"lr": 0.02},
            precision=FP32,
        )
        self.train()
        return {name: images[name] for name in sorted(images) if name.startswith("test")}

    def train_on_arrays(self, model, shape, target_shape, rows=7):
        """Returns the targets."""
        draw = random.Random(0)
        count, outputs = (rows * math.prod(sizes) for sizes in (shape, target_shape))
        targets = [draw.random() for _ in range(outputs)]
        write_npy(self.folder / "x.npy", "f", [rows, *shape], [draw.gauss(0, 1) for _ in range(count)])
        write_npy(self.folder / "y.npy", "f", [rows, *target_shape], targets)
        self.configure(model, data={"train": "x.npy", "train_targets": "y.npy"}, precision=FP32)
        self.train("train.steps=3")
        return targets


class Images(Predicting):
    def test_labels_and_scores_are_those_of_validation_in_any_form_and_company(self):
        images = self.train_on_photos(image_mean=[0.3] * 3, image_std=[0.2] * 3)
        (self.folder / "test/notes.txt").write_text("not an image")
        self.assertIn("left out 1 file", self.mpdist("predict", "run", "test").stderr)
        answers = self.predict("run", "test/")
        self.assertEqual([line["input"] for line in answers], list(images))
        right = [line for line in answers if line["label"] == line["input"].split("/")[1]]
        self.assertTrue(len(images) / 2 < len(right) < len(images))
        self.assertAlmostEqual(
            self.json("eval", "run", "data.valid=test")["accuracy"], len(right) / len(images)
        )

        one = right[0]["input"]
        loss = self.json("eval", "run", f"data.valid={one}")["loss"]
        self.assertAlmostEqual(right[0]["score"], math.exp(-loss), delta=1e-5)

        pixels = [shade for rows in images.values() for row in rows for shade in row]
        (self.folder / "all.gz").write_bytes(idx([len(images), 8, 8], pixels))
        write_npy(self.folder / "all.npy", "f", [len(images), 8, 8], [shade / 127.5 - 1 for shade in pixels])
        words = ["run", "all.npy", one, "all.gz", "test/*/*.png"]
        mixed = self.predict(*words)
        self.assertEqual([line["input"] for line in mixed[10:13]], ["all.npy[10]", one, "all.gz[0]"])
        self.assert_same_answers(mixed, [*answers, right[0], *answers, *answers])
        self.assert_same_on_3_ranks(mixed, *words)
        self.assert_same_on_3_ranks(right[:1], "run", one)

    def test_bad_files_are_named_before_any_output_and_any_name_stays_harmless(self):
        good = next(iter(self.train_on_photos()))
        image = (self.folder / good).read_bytes()
        (self.folder / "cut.png").write_bytes(image[:-20])
        (self.folder / "damaged.png").write_bytes(image[:50] + bytes(8) + image[58:])
        (self.folder / "fake.png").write_text("not an image")
        (self.folder / "empty").mkdir()
        for name in ("cut.png", "damaged.png", "fake.png", "text.txt", "absent.png", "empty", "*.jpg"):
            self.rejected("run", "test", name, saying=name.lstrip("*"))
        self.rejected("run", "test", "damaged.png", saying="damaged.png", ranks=3)
        self.rejected("run", saying="an argument is missing")

        (self.folder / "odd").mkdir()
        (self.folder / os.fsdecode(b'odd/\x1b[2J"\n\x7f\xc2\x9b\xff\xc3\xa9.png')).write_bytes(image)
        line = self.mpdist("predict", "run", "odd").stdout
        self.assertEqual(json.loads(line)["input"], 'odd/\x1b[2J"\n\x7f\x9b\ufffdé.png')
        self.assertTrue(line[:-1].isprintable())

    def test_eval_takes_the_runs_settings_and_needs_its_data_only_for_the_hold_out(self):
        self.train_on_photos()
        last = self.events("eval")[-1]
        for model, ranks in [("run", 1), (self.checkpoint(), 3)]:
            found = self.json("eval", model, ranks=ranks)
            self.assertAlmostEqual(found["loss"], last["loss"], delta=1e-6)
            self.assertEqual([found["count"], found["accuracy"]], [last["count"], last["accuracy"]])
        self.assertEqual(self.json("eval", "run", "eval.samples=2")["count"], 2)
        shutil.rmtree(self.folder / "test" / CLASSES[0])
        expected = self.json("eval", "test.yaml", "data.valid=test")["loss"]

        (self.folder / "photos").rename(self.folder / "moved")
        self.refused("eval", "run", saying="cannot open .*photos.*set data.valid")
        self.assertEqual(self.json("eval", "run", "data.train=moved")["loss"], last["loss"])
        self.assertEqual(self.json("eval", "run", "data.valid=test")["loss"], expected)
        (self.folder / "test/top").rename(self.folder / "test/roof")
        self.refused("eval", "run", "data.valid=test", saying="the model has no class 'roof'")
        self.refused("eval", "run", "model.width=8", saying="model.width is decided by the model")
        self.refused("eval", "absent.yaml", saying="absent.yaml: No such file")


class Arrays(Predicting):
    def test_values_give_the_squared_error_of_eval(self):
        for model, shape, target_shape in [(MLP, [5], [3]), (ENCODER, [8, 4], [2])]:
            with self.subTest(model["type"]):
                shutil.rmtree(self.folder / "run", ignore_errors=True)
                targets = self.train_on_arrays(model, shape, target_shape)
                answers = self.predict("run", "x.npy")
                self.assertEqual([line["input"] for line in answers], [f"x.npy[{row}]" for row in range(7)])
                values = [value for line in answers for value in line["values"]]
                errors = [(value - target) ** 2 for value, target in zip(values, targets, strict=True)]
                found = self.json("eval", "run", "data.valid=x.npy", "data.valid_targets=y.npy")
                self.assertAlmostEqual(sum(errors) / len(errors), found["loss"], delta=1e-5)
                self.assert_same_on_3_ranks(answers, "run", "x.npy")

    def test_an_idx_of_bytes_is_scaled_whatever_lies_beside_it(self):
        draw = random.Random(0)
        labels = [number % 3 for number in range(600)]
        pixels = [shade for label in labels for row in banded(label, 3, 2, draw) for shade in row]
        (self.folder / "x.gz").write_bytes(idx([600, 3, 2], pixels))
        (self.folder / "y.gz").write_bytes(idx([600], labels))
        write_npy(self.folder / "x.npy", "f", [600, 6], [shade / 127.5 - 1 for shade in pixels])
        data = {"train": "x.gz", "train_targets": "y.gz", "valid": "x.gz", "valid_targets": "y.gz"}
        model = MLP | {"sizes": [6, 8, 3], "loss": "cross_entropy"}
        self.configure(model, data=data, precision=FP32, eval={"samples": "all"})
        self.train()
        answers = self.predict("run", "x.npy", "x.gz")
        self.assert_same_answers(answers[:600], answers[600:])
        right = sum(line["label"] == label for line, label in zip(answers[600:], labels, strict=True))
        self.assertAlmostEqual(self.json("eval", "run")["accuracy"], right / 600)
        self.assert_same_on_3_ranks(answers, "run", "x.npy", "x.gz")
        self.refused("eval", "run", "data.valid=x.npy", saying="set data.valid_targets")

    def test_what_has_no_answer_is_refused(self):
        self.train_on_arrays(MLP | {"activation": "relu"}, [5], [3])
        write_npy(self.folder / "wide.npy", "f", [1, 6], [0] * 6)
        write_npy(self.folder / "nan.npy", "f", [2, 5], [0] * 8 + [float("nan"), 0])
        write_npy(self.folder / "huge.npy", "f", [2, 5], [0] * 5 + [1e30] * 5)
        self.rejected("run", "x.npy", "wide.npy", saying=r"wide.npy has shape \(1, 6\)")
        self.rejected("run", "x.npy", "nan.npy", saying="nan.npy has NaN in sample 1, column 3")
        self.rejected("run", "huge.npy", "--dtype", "fp16", saying=r"huge.npy\[1\]: .* not finite", code=1)
        self.configure(DCGAN)
        self.train("train.steps=1", run="gan")
        self.rejected("gan", "x.npy", saying="use `mpdist sample 'gan' -o FILE.png`")

    def test_the_output_is_whole_or_untouched_and_a_reader_may_leave(self):
        self.train_on_arrays(MLP | {"activation": "relu"}, [5], [3])
        write_npy(self.folder / "late.npy", "f", [5000, 5], [0] * 24999 + [1e30])
        (self.folder / "link").symlink_to("x.npy")
        expected = self.mpdist("predict", "run", "x.npy").stdout
        self.assertEqual(self.mpdist("predict", "run", "x.npy", "-o", "out.jsonl", ranks=3).stdout, "")
        self.assertEqual((self.folder / "out.jsonl").read_text(), expected)
        self.assertEqual(self.mpdist("predict", "run", "x.npy", "-o", "/dev/stdout").stdout, expected)
        before = files_in(self.folder)
        for path in ("out.jsonl", "new.jsonl"):
            self.rejected("run", "late.npy", "--dtype", "fp16", "-o", path, saying="not finite", code=1)
        self.rejected("run", "x*.npy", "-o", "link", saying="would overwrite the input x.npy")
        self.rejected("run", "x.npy", "-o", "run/config.yaml", saying="holds no earlier answers")
        self.rejected("run", "x.npy", "-o", "absent/out.jsonl", saying="cannot write absent/out.jsonl")
        self.rejected("run", "x.npy", "-o", "run", saying="cannot write run: Is a directory")
        self.assertEqual(files_in(self.folder), before)

        command = self.command(["predict", "run", "late.npy"])
        with subprocess.Popen(
            command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as job:
            self.assertEqual(json.loads(job.stdout.readline())["input"], "late.npy[0]")
            job.stdout.close()
            self.assertEqual((job.stderr.read(), job.wait()), (b"", 0))


class Texts(Predicting, WithTokenizer):
    def greedy(self, *words):
        return self.mpdist("sample", "run", "--temperature", 0, "--tokens", 20, *words).stdout[:-1]

    def test_each_family_goes_on_as_sample_does(self):
        prompts = ["the scale of a gradient overflows", "", "all sk", "ra"]
        self.write("text.txt", "the scale of a gradient overflows and all ranks skip together.\n" * 50)
        self.write("a.txt", prompts[0])
        self.write(
            "b.jsonl.gz", gzip.compress("\n".join(json.dumps({"text": t}) for t in prompts[1:]).encode())
        )
        words = ["run", "a.txt", "b.jsonl.gz", "--tokens", 20]
        for model in (GPT2, LLAMA, LSTM):
            with self.subTest(model["type"]):
                shutil.rmtree(self.folder / "run", ignore_errors=True)
                self.configure(model, train={"steps": 150}, optimizer={"lr": 0.01}, precision=FP32)
                self.train()
                answers = self.predict(*words)
                names = ["a.txt", *(f"b.jsonl.gz[{row}]" for row in range(3))]
                texts = [self.greedy("--prompt", prompt)[len(prompt) :] for prompt in prompts]
                self.assertEqual(
                    [(line["input"], line["text"]) for line in answers], list(zip(names, texts, strict=True))
                )
                self.assertEqual(len(set(texts)), len(texts))
        self.assert_same_on_3_ranks(answers, *words)

    def test_records_are_spelled_as_in_training_without_their_last_response(self):
        pairs = [{"q": "a", "r": "one"}, {"q": "b", "r": "two"}]
        self.write("pairs.json", json.dumps(pairs))
        self.write("bpe/tokenizer_config.json", json.dumps({"chat_template": CHATML}))
        data = {"train": "pairs.json", "tokenizer": "bpe", "prompt": "{q}?", "response": "{r}"}
        self.configure(
            GPT2 | {"context": 48}, data=data, train={"steps": 80, "batch": 2}, optimizer={"lr": 0.01}
        )
        self.train()
        self.write("asked.jsonl", '{"q": "b"}\n{"q": "a", "r": "wrong"}')
        self.assertEqual([line["text"] for line in self.predict("run", "asked.jsonl")], ["two", "one"])
        self.mpdist("export", "run", "model")
        self.assertEqual([line["text"] for line in self.predict("model", "asked.jsonl")], ["two", "one"])
        self.assertEqual(self.predict("run", "asked.jsonl", "--tokens", 2)[0]["text"], "tw")
        self.write("other.jsonl", '{"q": "b"}\n{"question": "a"}')
        self.rejected("run", "other.jsonl", saying='other.jsonl:2: .*no "q"')
        self.write("other.jsonl", '{"question": "a"}')
        self.assertEqual(self.predict("run", "other.jsonl", "--prompt", "{question}?")[0]["text"], "one")
        self.rejected(
            "run", "asked.jsonl", self.write("none.json", "[]"), saying="none.json holds no records"
        )
        self.rejected("run", self.write("latin.txt", b"caf\xe9 noir"), saying="latin.txt is not UTF-8")
        write_npy(self.folder / "ids.npy", "i", [2], [1, 2])
        self.rejected("run", "ids.npy", saying="ids.npy holds numbers")

    def test_conversations_get_their_next_turn(self):
        roles = ["user", "assistant"] * 2
        turns = [{"role": role, "content": text} for role, text in zip(roles, "abcd", strict=True)]
        self.write("bpe/tokenizer_config.json", json.dumps({"chat_template": CHATML}))
        data = {"train": self.write("chat.jsonl", json.dumps({"messages": turns})), "tokenizer": "bpe"}
        self.configure(
            GPT2 | {"context": 64}, data=data, train={"steps": 60, "batch": 1}, optimizer={"lr": 0.01}
        )
        self.train()
        self.write("asked.json", json.dumps([{"messages": turns[:count]} for count in (1, 2, 3, 4)]))
        self.assertEqual([line["text"] for line in self.predict("run", "asked.json")], list("bbdd"))

    def test_eval_of_an_export_needs_data_and_nothing_else(self):
        self.configure(data={"tokenizer": "bpe"}, precision=FP32)
        self.train()
        self.mpdist("export", "run", "model", "--dtype", "fp32")
        self.refused("eval", "model", saying="model names no data; set data.valid=")
        shutil.rmtree(self.folder / "bpe")
        last = self.events("eval")[-1]["loss"]
        self.assertEqual(self.json("eval", "run")["loss"], last)
        held_out = self.json("eval", "model", "data.train=text.txt", "eval.samples=16")
        self.assertAlmostEqual(held_out["loss"], last, delta=1e-5)
        own, exported = (
            self.json("eval", model, "data.valid=text.txt", "eval.samples=30", ranks=ranks)["loss"]
            for model, ranks in [("run", 1), ("model", 3)]
        )
        self.assertAlmostEqual(own, exported, delta=1e-5)


class Evaluating(Case):
    def test_each_familys_run_gives_its_own_validation(self):
        for model in MODELS:
            with self.subTest(model["type"]):
                self.configure(model, train={"steps": 2}, data={"valid": "synthetic"})
                self.train(run=model["type"])
                found, last = self.json("eval", model["type"]), self.events("eval", model["type"])[-1]
                self.assertEqual([found["loss"], found["count"]], [last["loss"], last["count"]])


class Faults(Predicting):
    def sweep(self, *words):
        """Fails a sample of the allocations in turn, or with MPDIST_FAULTS=all every one."""
        if not (BIN / "libfaults.so").exists():
            self.skipTest("a sanitizer's build cannot preload the faults")
        expected, count = self.mpdist(*words).stdout, self.folder / "count"
        faults = ["env", f"LD_PRELOAD={BIN}/libfaults.so", "FAULT_KIND=own-allocation", "FAULT_RANK=0"]
        self.prefix = [*faults, "FAULT_AT=0", f"FAULT_COUNT={count}"]
        self.mpdist(*words)
        calls = range(1, int(count.read_text()) + 1)
        for call in calls if os.environ.get("MPDIST_FAULTS") == "all" else random.Random(0).sample(calls, 20):
            self.prefix = [*faults, f"FAULT_AT={call}"]
            result = self.mpdist(*words, code=None)
            self.assertIn(result.returncode, (0, 1, 2), f"call {call}: {result.text}")
            if result.returncode == 0:
                self.assertEqual(result.stdout, expected, f"call {call}")
            else:
                self.assertRegex(result.stderr, r"mpdist: \S")
        self.prefix = ()

    def test_a_failed_allocation_gives_a_message_or_the_same_answers(self):
        self.train(run="text")
        (self.folder / "a.jsonl").write_text('{"text": "the"}\n{"prompt": "a"}')
        self.sweep("predict", "text", "a.jsonl", "text.txt", "--tokens", 2)
        image = next(iter(self.train_on_photos()))
        write_npy(self.folder / "x.npy", "f", [2, 8, 8], [0] * 128)
        self.sweep("predict", "run", image, "x.npy")
        self.sweep("eval", "run", f"data.valid={image}", "--json")


class OnEmulator(Predicting):
    def test_a_gpu_gives_the_cpus_answers(self):
        self.train_on_photos()
        self.assert_same_on_3_ranks(self.predict("run", "test"), "run", "test", emulated=True)
        shutil.rmtree(self.folder / "run")
        self.train_on_arrays(ENCODER, [8, 4], [2])
        self.assert_same_on_3_ranks(self.predict("run", "x.npy"), "run", "x.npy", emulated=True)
        self.configure(LLAMA, precision=FP32)
        self.train(run="text")
        (self.folder / "a.json").write_text(json.dumps([{"text": "the "[:count]} for count in range(4)]))
        words = ["text", "a.json", "--tokens", 3]
        self.assert_same_on_3_ranks(self.predict(*words), *words, emulated=True)


if __name__ == "__main__":
    main()
