"""The loss scale, skipped steps, divergence, and what scaling and master weights are for."""

import shlex

from support import MLP, ROOT, Case, floats, main, relative_error, write_npy


def overflows(*steps, rank=0):
    return "debug.overflow=[" + ", ".join(f"{{step: {step}, rank: {rank}}}" for step in steps) + "]"


class Skipping(Case):
    def test_an_inf_on_any_one_rank_makes_all_skip_and_halve(self):
        for rank in range(3):
            run = f"rank{rank}"
            result = self.train(
                overflows(3, rank=rank), "train.steps=4", "checkpoint.every=1", ranks=3, run=run
            )
            self.assertRegex(
                result.stdout,
                rf"step 3 skipped: backward overflow in the gradient of \S+ on rank {rank} .*1024 -> 512",
            )
            self.assertEqual(self.column("skipped", run), [False, False, True, False])
            self.assertEqual(self.column("scale", run), [1024, 1024, 1024, 512])
            self.assertEqual(self.column("updates", run), [1, 2, 2, 3])
            self.assertIsNone(self.column("grad_norm", run)[2])
            self.assertTrue(self.tensors(run, 2) == self.tensors(run, 3) != self.tensors(run, 4))

    def test_bf16_skips_too_and_says_so_whatever_the_interval(self):
        result = self.train("precision.dtype=bf16", overflows(11), "checkpoint.every=1", "run.log_every=1h")
        self.assertIn("step 11 skipped", result.stdout)
        self.assertEqual(set(self.column("scale")), {1})
        self.assertTrue(self.tensors(step=10) == self.tensors(step=11))

    def test_skips_move_neither_the_schedule_nor_adam(self):
        self.configure(
            {"type": "encoder", "layers": 1, "width": 8, "heads": 1, "context": 4}, schedule={"warmup": 10}
        )
        self.train("precision.loss_scale=64", "train.steps=1", run="clean")
        self.train("precision.loss_scale=64", "train.steps=4", overflows(1, 2, 3))
        self.assertEqual(self.column("lr"), self.column("lr", "clean") * 4)
        self.assertTrue(self.tensors() == self.tensors("clean"))

    def test_the_step_on_which_the_scale_grows_is_that_of_a_constant_scale(self):
        self.configure(MLP, optimizer={"type": "sgd", "clip": "none", "lr": 0.1}, precision={"dtype": "fp32"})
        self.train("precision.loss_scale=dynamic", "precision.growth_interval=3")
        self.train("precision.loss_scale=1024", run="constant")
        self.assertEqual(self.column("scale")[2:7], [1024, 2048, 2048, 2048, 4096])
        self.assertTrue(self.tensors() == self.tensors("constant"))

    def test_a_spike_is_skipped_on_request(self):
        write_npy(self.folder / "x.npy", "f", (20, 1), [1] * 20)
        write_npy(self.folder / "y.npy", "f", (20, 1), [500 if i == 15 else 5 for i in range(20)])
        data = {"train": "x.npy", "train_targets": "y.npy", "valid_fraction": 0, "shuffle": False}
        self.configure(
            {"type": "mlp", "sizes": [1, 1]},
            data=data,
            train={"steps": 20, "batch": 1},
            precision={"init_scale": 8},
        )
        self.assertIn("step 16 skipped: the gradient norm", self.train("optimizer.spike=10", ranks=2).stdout)
        self.assertEqual(self.column("skipped").count(True), 1)
        self.assertEqual(set(self.column("scale")), {8})


class Divergence(Case):
    def test_endless_overflow_ends_with_3_and_the_weights_untouched(self):
        self.train("optimizer.lr=0", "train.steps=1", run="start")
        result = self.train(
            "precision.init_scale=16", "train.steps=50", overflows(*range(1, 51), rank=1), ranks=2, code=3
        )
        self.assertEqual(self.column("scale"), [16, 8, 4, 2] + [1] * 20)
        self.assertEqual(result.stderr.count("diverged at step 24"), 1)
        self.assertEqual(
            [(event["step"], event["reason"]) for event in self.events("end")], [(24, "diverged")]
        )
        start, end = self.tensors("start"), self.tensors()
        weights = [name for name in start if name.startswith("weights/")]
        self.assertTrue(weights and all(end[name] == start[name] for name in weights))
        self.assertFalse((self.folder / "run/DONE").exists())

    def test_a_forward_overflow_is_traced_replayed_and_recovered_from(self):
        write_npy(
            self.folder / "x.npy", "f", (12, 5), [1e9 if i // 5 >= 6 and i // 5 % 2 else 1 for i in range(60)]
        )
        write_npy(self.folder / "y.npy", "f", (12, 3), [0] * 36)
        data = {"train": "x.npy", "train_targets": "y.npy", "valid_fraction": 0, "shuffle": False}
        precision = {"loss_scale": 8, "patience": 2}
        self.configure(
            {**MLP, "activation": "relu"},
            data=data,
            train={"batch": 2},
            precision=precision,
            checkpoint={"keep": 1},
        )
        message = self.train(ranks=2, code=3).stderr
        self.assertRegex(message, r"diverged at step 5.*forward overflow in .* for sample 9 on rank 1")
        self.assertIn("in data.train: 8 9\n", message)
        replay = next(line for line in message.splitlines() if line.startswith("  mpdist "))
        self.assertRegex(
            self.mpdist(*shlex.split(replay)[1:], code=3).stderr, "diverged at step 5.*for sample 9 on rank 0"
        )
        self.train("run.resume=changed", "precision.dtype=bf16", "checkpoint.every=1", ranks=2)
        self.assertEqual(self.column("step"), list(range(1, 13)))
        self.assertEqual(self.saved_steps(), [4, 12])


class Worth(Case):
    def first_layer_gradient(self, dtype, scale):
        """SGD's first velocity is the gradient itself. None if the step overflowed."""
        run = f"{dtype}-{scale}"
        settings = [
            f"precision.dtype={dtype}",
            f"precision.loss_scale={scale}",
            "optimizer.momentum=0.9",
            "train.steps=1",
        ]
        config = ROOT / "configs/underflow-mlp.yaml"
        result = self.mpdist(config, f"run.dir={run}", "run.device=cpu", *settings, code=None)
        if self.column("skipped", run) == [True]:
            return None
        self.assertEqual(result.returncode, 0, result.text)
        return floats(self.tensors(run)["sgd.momentum/layers.0.weight"])

    def test_scaling_saves_a_gradient_that_fp16_loses(self):
        exact = self.first_layer_gradient("fp32", 1)
        self.assertNotIn(0, exact)
        self.assertEqual(self.first_layer_gradient("fp16", 1), [0] * 8)
        scaled = next(
            gradient
            for power in range(24, 0, -1)
            if (gradient := self.first_layer_gradient("fp16", 2**power))
        )
        self.assertLess(relative_error(scaled, exact), 0.05)

    def test_small_updates_add_up_only_in_master_weights(self):
        write_npy(self.folder / "x.npy", "f", (1, 1), [1])
        write_npy(self.folder / "y.npy", "f", (1, 1), [10])
        data = {"train": "x.npy", "train_targets": "y.npy", "valid_fraction": 0}
        optimizer = {"type": "sgd", "lr": 1e-6, "clip": 1}
        self.configure(
            {"type": "mlp", "sizes": [1, 1], "bias": False},
            data=data,
            train={"steps": 2001, "batch": 1},
            optimizer=optimizer,
            checkpoint={"keep_every": 1},
            precision={"loss_scale": 64},
        )
        moved = {}
        for masters in ("true", "false"):
            self.train(f"precision.master_weights={masters}", "run.stop_at=1", run=masters)
            self.train(f"precision.master_weights={masters}", "checkpoint.keep_every=null", run=masters)
            before, after = (
                floats(self.tensors(masters, step)["weights/layers.0.weight"])[0] for step in (1, 2001)
            )
            moved[masters] = after - before
        self.assertAlmostEqual(moved["true"], 2e-3, delta=1e-4)
        self.assertEqual(moved["false"], 0)


if __name__ == "__main__":
    main()
