"""comm.shard and run.offload: they change where things lie, and nothing that is computed."""

import itertools
import json
import os
import re
import signal

from support import BIN, DCGAN, GPT2, LLAMA, MLP, MODELS, SANITIZED, Case, main, prose, rank_pids, write_npy
from test_cuda import EMULATE, OnEmulator

SHARDS = ["optimizer", "gradients", "weights"]
DEEP = {**LLAMA, "layers": 4, "tied": False, "dropout": 0.1}
# Five micro-batches leave ranks idle, and the buckets cut through tensors and are several to a unit.
ORDERED = {
    "train": {"steps": 6, "batch": 9, "micro_batch": 2},
    "comm": {"reduce": "ordered", "bucket_mb": 0.005, "verify_every": 2},
    "eval": {"every": 3, "samples": 5},
    "optimizer": {"clip": 0.3, "weight_decay": 0.1},
    "debug": {"overflow": [{"step": 2, "rank": 0}]},
}
LLAMA3 = {
    "8B": {"layers": 32, "width": 4096, "heads": 32, "ffn_width": 14336},
    "70B": {"layers": 80, "width": 8192, "heads": 64, "ffn_width": 28672},
}


def placed(shard, offload):
    return f"comm.shard={shard}", f"run.offload={offload}"


class SameBits(Case):
    def test_every_sharding_with_and_without_offload_on_1_3_and_8_ranks(self):
        self.configure(DEEP, **ORDERED)
        self.train()
        self.assertEqual(self.column("scale"), [1024, 1024, 512, 512, 512, 512])
        self.assertGreater(self.column("grad_norm")[0], 0.3)  # so that it clips
        for ranks, shard, offload in itertools.product((1, 3, 8), SHARDS, (False, True)):
            run = f"{ranks}-{shard}-{offload}"
            with self.subTest(run):
                text = self.train(*placed(shard, offload), ranks=ranks, run=run).stdout
                self.assertEqual(f"sharding   {shard}" in text, ranks > 1 or shard != "optimizer")
                self.assertEqual("in host memory" in text, offload)
                self.assert_same_runs("run", run)

    def test_every_family_with_all_of_that_changed_at_each_resume(self):
        stages = [
            (2, 3, *placed("weights", True), "train.recompute=true"),
            (4, 2, *placed("gradients", False), "comm.overlap=false"),
            (6, 3, *placed("weights", False), "comm.overlap=false"),
        ]
        for model in MODELS:
            name = model["type"]
            self.configure(model, **ORDERED, data={"valid_fraction": 0.1})
            with self.subTest(name):
                self.train(run=name)
                for stop, ranks, *settings in stages:
                    self.train(f"run.stop_at={stop}", *settings, ranks=ranks, run=f"{name}-sharded")
                self.assertTrue(self.tensors(name) == self.tensors(f"{name}-sharded"))
                self.assertEqual(self.column("loss", name), self.column("loss", f"{name}-sharded"))
                self.assertEqual(len(self.events("eval", name)), 2)
                self.assertEqual(self.events("eval", name), self.events("eval", f"{name}-sharded"))
                if model is DCGAN:
                    sheets = [
                        (self.folder / run / "samples.png").read_bytes() for run in (name, f"{name}-sharded")
                    ]
                    self.assertEqual(*sheets)

    def test_frozen_tensors_and_groups_among_the_trained_ones(self):
        self.configure({**DEEP, "tied": True}, **ORDERED)
        mixed = [
            "train.freeze=['*.layers.1', '*.up_proj']",
            "optimizer.groups=[{match: '*norm*', type: sgd}]",
        ]
        self.train(*mixed)
        self.train(*mixed, *placed("weights", True), "run.stop_at=3", ranks=3, run="sharded")
        self.train(*mixed, *placed("weights", False), ranks=2, run="sharded")
        self.assert_same_runs("run", "sharded")

    def test_eval_shards_the_weights_too(self):
        self.configure(DEEP, **ORDERED)
        self.train()
        result = self.mpdist("eval", "test.yaml", "comm.shard=weights", "--json", ranks=3)
        self.assertIn("with sharded weights", result.text)
        self.assertEqual(json.loads(result.stdout)["loss"], self.events("eval")[-1]["loss"])


class Reducing(Case):
    def test_the_other_reductions_follow_one_rank(self):
        self.configure(DEEP, **ORDERED)
        for dtype, reduce, tolerance in [("fp32", "allreduce", 1e-5), ("fp16", "reduce_scatter", 2e-3)]:
            settings = f"precision.dtype={dtype}", f"comm.reduce={reduce}"
            self.train(*settings, run=dtype)
            for shard in SHARDS[1:]:
                run = f"{dtype}-{shard}"
                text = self.train(*settings, f"comm.shard={shard}", ranks=3, run=run).text
                self.assertIn("gradients  reduce_scatter", text)
                self.assertIn("step 2 skipped: backward overflow", text)
                self.assert_losses_close(dtype, run, tolerance)

    def test_a_forward_overflow_is_traced_while_the_others_only_gather(self):
        inputs = [1e5 if row == 7 else 0.5 for row in range(8) for _ in range(5)]
        write_npy(self.folder / "x.npy", "f", (8, 5), inputs)
        write_npy(self.folder / "y.npy", "f", (8, 3), [0] * 24)
        self.configure(
            {**MLP, "sizes": [5, 24, 24, 24, 3], "activation": "relu"},
            data={"train": "x.npy", "train_targets": "y.npy", "valid_fraction": 0, "shuffle": False},
            train={"steps": 2, "micro_batch": 1},
        )
        lines = [
            re.findall("step 1 skipped: forward overflow in .* for sample 7 on rank 1", result.text)
            for result in (self.train(f"comm.shard={shard}", ranks=3, run=shard, code=3) for shard in SHARDS)
        ]
        self.assertTrue(lines[0])
        self.assertEqual(lines, [lines[0]] * 3)

    def test_a_stopped_rank_is_named(self):
        self.configure(DEEP, train={"steps": 10**6}, eval={"every": 0}, run={"timeout": 2})
        job = self.start(self.command(["test.yaml", "comm.shard=weights"], 3))
        self.wait_until(self.events, job)
        os.kill(rank_pids(job)[2], signal.SIGSTOP)
        self.assertRegex(self.finish(job, 1).stderr, r"mpdist: .*rank 2\b")


class OnGpu(OnEmulator):
    def test_the_same_bits_over_nccl_in_any_order_of_work(self):
        records = [{"prompt": prose(1, seed), "response": prose(seed % 3, seed) + "."} for seed in range(40)]
        (self.folder / "records.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        self.configure({**DEEP, "layers": 3, "dropout": 0}, **ORDERED, data={"train": "records.jsonl"})
        short = "train.steps=4", "train.batch=5", "train.micro_batch=1", "train.freeze=['*.up_proj']"
        self.on_gpu(*short)
        plans = [(1, "weights", True), (3, "gradients", True), (3, "weights", False), (8, "weights", True)]
        for seed, (ranks, shard, offload) in enumerate(plans, 1):
            self.environment["MPDIST_EMULATOR_SEED"] = str(seed)
            with self.subTest(ranks=ranks, shard=shard, offload=offload):
                settings = (
                    *short,
                    *placed(shard, offload),
                    f"train.recompute={seed == 3}",
                    "checkpoint.every=1",
                )
                self.assertEqual(
                    "over NCCL" in self.on_gpu(*settings, ranks=ranks, run=seed).stdout, ranks > 1
                )
                self.assert_same_runs("run", str(seed))
        self.on_gpu(*short, *placed("weights", True), "comm.backend=mpi", ranks=2, run="host")
        self.assert_same_runs("run", "host")

    def test_reduce_scatter_follows_the_cpu_in_a_gan_and_a_tied_model(self):
        for model in (DCGAN, GPT2):
            name = model["type"]
            self.configure(model, **ORDERED, precision={"dtype": "fp32"})
            settings = "train.steps=3", "comm.reduce=reduce_scatter"
            self.train(*settings, run=f"{name}-cpu")
            self.on_gpu(*settings, *placed("weights", True), ranks=2, run=name)
            self.assert_losses_close(name, f"{name}-cpu", 1e-4)

    def test_auto_shards_as_far_as_it_must_and_a_resume_keeps_that(self):
        if not (BIN / "emulator").exists():
            self.skipTest("there is no emulator")
        self.configure({**MLP, "sizes": [256] * 17}, train={"steps": 2, "batch": 2}, eval={"samples": 2})
        needs = [
            self.json("plan", "test.yaml", "run.device=cuda", f"comm.shard={shard}", "--ranks", 2)[
                "bytes_per_rank"
            ]
            for shard in SHARDS[:2]
        ]
        self.environment["MPDIST_EMULATOR_MEMORY_MB"] = str(round(sum(needs) / 2 / 0.85 / 2**20))
        chosen = r"sharding   gradients \(ZeRO-2\), chosen to fit"
        self.assertRegex(self.on_gpu("run.stop_at=1", ranks=2).stdout, chosen)
        del self.environment["MPDIST_EMULATOR_MEMORY_MB"]
        self.assertRegex(self.on_gpu(ranks=2).stdout, chosen)

    def test_a_host_without_room_for_the_state_of_all_its_ranks_is_refused(self):
        self.configure({**MLP, "sizes": [256] * 17}, train={"steps": 1, "batch": 2}, eval={"samples": 2})
        job = "test.yaml", "run.device=cuda"
        both = 2e-9 * self.json("plan", *job, "--ranks", 2)["memory"]["snapshot"]
        self.environment["MPDIST_HOST_MEMORY_GB"] = str(1.1 * both)
        self.on_gpu("run.offload=true", ranks=2)
        self.environment["MPDIST_HOST_MEMORY_GB"] = str(0.9 * both)
        self.prefix = EMULATE
        for offload, cause in (True, "run.offload"), (False, "a checkpoint's snapshot"):
            saying = f"too little host memory: {cause} needs .* for 2 ranks"
            self.refused(*job, "run.dir=small", f"run.offload={offload}", saying=saying, ranks=2)

    def test_plan_is_what_the_gpu_allocates(self):
        self.environment.update(MPDIST_EMULATOR_SKETCH="1", MPDIST_EMULATOR_TRACE="1")
        self.configure(
            {**LLAMA, "layers": 6, "width": 512, "heads": 8, "ffn_width": 1024, "vocab": 4096, "tied": False},
            data={"train": "synthetic"},
            train={"batch": 2},
            precision={"dtype": "bf16", "patience": 1},
            run={"device": "cuda"},
        )
        self.prefix = EMULATE
        for settings in (
            placed("weights", False),
            placed("gradients", True),
            ("lora.rank=8", "lora.base=nf4"),
        ):
            plan = self.json("plan", "test.yaml", "--ranks", 2, *settings)
            # A sketch computes nothing, so its steps may overflow.
            trace = self.mpdist("bench", "test.yaml", "--steps", 1, *settings, ranks=2, code=None).stderr
            held = max(map(int, re.findall(r"the GPU holds (\d+) bytes", trace)))
            fixed = plan["memory"]["runtime"]
            self.assertAlmostEqual((held - fixed) / (plan["bytes_per_rank"] - fixed), 1, delta=0.05)


class Planning(Case):
    def plan(self, size, ranks, *settings):
        model = {
            "type": "llama",
            "kv_heads": 8,
            "vocab": 128256,
            "tied": False,
            "context": 4096,
            **LLAMA3[size],
        }
        self.configure(
            model,
            train={"batch": ranks, "recompute": True},
            precision={"dtype": "bf16"},
            run={"device": "cuda"},
        )
        return self.json("plan", "test.yaml", "--ranks", ranks, *settings)

    def test_llama_3_fits_the_cards_that_it_should(self):
        for gigabytes, *job in [
            (30, "8B", 8, "comm.shard=weights"),
            (72, "70B", 32, "comm.shard=weights"),
            (56, "8B", 1, "run.offload=true"),
            (22, "8B", 1, "lora.rank=16"),
            (12, "8B", 1, "lora.rank=16", "lora.base=nf4"),
        ]:
            self.assertLess(self.plan(*job)["bytes_per_rank"], gigabytes * 1e9, job)

    def test_auto_takes_the_least_sharding_that_fits(self):
        chosen = [self.plan("8B", 8, "--memory", gigabytes)["shard"] for gigabytes in (80, 60, 40)]
        self.assertEqual(chosen, SHARDS)

    def test_what_is_advised_fits(self):
        start = "train.recompute=false", "train.batch=64", "--memory", 70
        plan = self.plan("8B", 1, *start)
        self.assertFalse(plan["fits"])
        options = plan["advice"].removeprefix("it would fit ").split(", or ")
        self.assertEqual([option.split()[0] for option in options], ["with", "on"])
        self.assertIn("run.offload=true", options[0])
        for option in options:
            ranks = int(option.split()[1]) if option.startswith("on") else 1
            self.assertTrue(self.plan("8B", ranks, *start, *re.findall(r"\S+=\S+", option))["fits"], option)
        self.assertIn("lora.base=nf4", self.plan("8B", 1, "lora.rank=16", "--memory", 13)["advice"])
        self.assertNotIn("advice", self.plan("8B", 8))

    def test_plan_is_what_the_cpu_takes(self):
        if SANITIZED:
            self.skipTest("the sanitizer takes memory of its own")
        self.configure(
            {**LLAMA, "layers": 8, "width": 512, "heads": 8, "ffn_width": 1024, "vocab": 4096, "tied": False},
            data={"train": "synthetic"},
            train={"batch": 2},
        )
        for settings in (placed("gradients", False), placed("weights", True)):
            result = self.json("bench", "test.yaml", "--steps", 1, *settings, ranks=2)
            self.assertAlmostEqual(result["peak_bytes"] / result["planned_bytes"], 1, delta=0.1)


if __name__ == "__main__":
    main()
