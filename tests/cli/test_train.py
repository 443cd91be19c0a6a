"""Training: what it learns, and that ranks, threads and micro-batches do not change it."""

import math
import random
import subprocess

from support import GPT2, MLP, MODELS, Case, floats, main, read_safetensors, write_npy


class Learning(Case):
    def test_a_classifier_learns_from_arrays(self):
        generator = random.Random(1)
        points = [[generator.gauss(0, 1) for _ in range(5)] for _ in range(400)]
        write_npy(self.folder / "x.npy", "f", (400, 5), [value for point in points for value in point])
        write_npy(self.folder / "y.npy", "i", (400,), [point.index(max(point[:3])) for point in points])
        self.configure({**MLP, "loss": "cross_entropy"}, data={"train": "x.npy", "train_targets": "y.npy"})
        self.train("train.steps=300", "optimizer.lr=0.02", "eval.samples=all", ranks=2)
        last = self.events("eval")[-1]
        self.assertEqual(last["count"], 40)
        self.assertGreater(last["accuracy"], 0.85)
        self.assertEqual(self.json("eval", "test.yaml", "eval.samples=all")["accuracy"], last["accuracy"])

    def test_the_output_says_what_runs_and_the_folder_is_complete(self):
        result = self.train("eval.every=5", ranks=2)
        self.assertRegex(
            result.stdout, r"gpt2, 34,176 parameters[\s\S]*cpu \(.*\): 2 ranks on 1 host, 1 thread each"
        )
        self.assertRegex(result.stdout, r"step 12/12 +loss [\d.]+ .*scale 1024 .* tokens/s")
        self.assertEqual(self.column("step"), list(range(1, 13)))
        self.assertLessEqual(
            {"updates", "loss", "grad_norm", "lr", "scale", "skipped", "seconds"}, set(self.events()[0])
        )
        self.assertEqual([event["step"] for event in self.events("eval")], [5, 10, 12])
        (end,) = self.events("end")
        self.assertEqual((end["step"], end["reason"]), (12, "finished"))
        self.assertGreater(end["peak_bytes"], 0)
        self.assertTrue((self.folder / "run/DONE").exists())
        self.mpdist("run/config.yaml", "run.dir=again", ranks=2)
        self.assert_same_runs("run", "again")

    def test_schedules(self):
        expected = {
            "constant": [1] * 8,
            "linear": [1 - 0.9 * i / 8 for i in range(8)],
            "cosine": [0.1 + 0.45 * (1 + math.cos(math.pi * i / 8)) for i in range(8)],
            "wsd": [1] * 6 + [0.7, 0.4],
        }
        self.configure(
            MLP, optimizer={"lr": 0.01}, schedule={"warmup": 4, "final_lr": 0.001, "decay_fraction": 0.25}
        )
        for kind, after in expected.items():
            self.train(f"schedule.type={kind}", run=kind)
            for rate, share in zip(self.column("lr", kind), [0.25, 0.5, 0.75, 1, *after], strict=True):
                self.assertAlmostEqual(rate, 0.01 * share, places=12)

    def test_export_holds_the_masters_and_samples_alike(self):
        self.train("train.steps=150", "optimizer.lr=0.01", ranks=3)
        self.mpdist("export", "run", "model")
        masters = {name[8:]: data for name, data in self.tensors().items() if name.startswith("weights/")}
        self.assertTrue(read_safetensors(self.folder / "model/model.safetensors") == masters)
        greedy = ["--prompt", "the grad", "--tokens", 40, "--temperature", 0]
        text = self.mpdist("sample", "run", *greedy).stdout
        self.assertTrue(text.startswith("the gradient "), text)
        self.assertEqual(len(text), 49)
        self.assertEqual(self.mpdist("sample", "model", *greedy).stdout, text)
        self.assertEqual(self.mpdist("sample", "run", *greedy, "--temperature", 5, "--top-k", 1).stdout, text)
        self.assertEqual(
            self.mpdist("sample", "run", *greedy, "--temperature", 5, "--top-p", 0.001).stdout, text
        )
        self.assertEqual(len({self.mpdist("sample", "run", "--seed", seed).stdout for seed in (1, 1, 2)}), 2)
        self.assertEqual(self.json("eval", "test.yaml", "model")["loss"], self.events("eval")[-1]["loss"])

    def test_an_untrained_model_still_writes_utf8(self):
        self.train("train.steps=1")
        command = self.command(["sample", self.folder / "run", "--tokens", 200])
        self.assertIn("\ufffd", subprocess.run(command, capture_output=True, check=True).stdout.decode())


class Invariance(Case):
    def test_fp32_is_the_same_on_any_ranks_and_micro_batch(self):
        self.configure(
            {**GPT2, "dropout": 0.1}, train={"steps": 20, "batch": 10}, precision={"dtype": "fp32"}
        )
        self.train()
        for ranks, micro_batch, reduce in [
            (1, 3, "allreduce"),
            (2, "auto", "allreduce"),
            (3, 1, "reduce_scatter"),
            (8, 2, "allreduce"),
        ]:
            self.train(
                f"train.micro_batch={micro_batch}",
                f"comm.reduce={reduce}",
                "comm.bucket_mb=0.02",
                ranks=ranks,
                run=ranks,
            )
            self.assert_losses_close(str(ranks), "run", 1e-4)

    def test_threads_recomputing_and_overlap_change_no_bit(self):
        for model in MODELS[:3]:
            self.configure({**model, "dropout": 0.1}, comm={"bucket_mb": 0.01})
            self.train(ranks=2, run=model["type"])
            self.train(
                "run.threads=3",
                "train.recompute=true",
                "comm.overlap=false",
                ranks=2,
                run=model["type"] + "2",
            )
            self.assert_same_runs(model["type"], model["type"] + "2")

    def test_validation_is_exact_on_any_ranks(self):
        (self.folder / "valid.txt").write_text("x" + "0123456789" * 10)
        self.train("data.valid=valid.txt")
        results = [
            self.json("eval", "test.yaml", "data.valid=valid.txt", ranks=ranks) for ranks in (1, 2, 3, 8)
        ]
        self.assertEqual(
            {(result["count"], result["loss"]) for result in results}, {(100, self.events("eval")[0]["loss"])}
        )

    def test_an_epoch_uses_each_sample_once(self):
        """Without inputs the loss of a sample is its target squared, so the sums tell who took part."""
        write_npy(self.folder / "x.npy", "f", (10, 1), [0] * 10)
        write_npy(self.folder / "y.npy", "f", (10, 1), [2**i for i in range(10)])
        data = {"train": "x.npy", "train_targets": "y.npy", "valid_fraction": 0}
        self.configure(
            {"type": "mlp", "sizes": [1, 1], "bias": False}, data=data, precision={"dtype": "fp32"}
        )
        self.train("train.epochs=1", "train.batch=4", ranks=4)
        self.assertEqual(self.column("samples"), [4, 4, 2])
        self.assertEqual(
            sum(event["loss"] * event["samples"] for event in self.events()), sum(4**i for i in range(10))
        )

    def test_32_ranks_with_fewer_samples_and_elements(self):
        self.configure(MLP, train={"steps": 4, "batch": 5}, precision={"dtype": "fp32"})
        self.train()
        self.assertIn("leaves 27 of 32 ranks idle", self.train(ranks=32, run="many").stderr)
        self.assert_losses_close("many", "run", 1e-5)
        alone = self.tensors()
        for name, data in self.tensors("many").items():
            self.assertLess(math.dist(floats(data), floats(alone[name])), 1e-5)


if __name__ == "__main__":
    main()
