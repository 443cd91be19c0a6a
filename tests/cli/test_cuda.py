"""The CUDA and NCCL code, on the emulator: it follows the CPU, and fails with a message."""

import os
import shutil
import signal
import subprocess

from support import BIN, DCGAN, GPT2, LLAMA, LSTM, MLP, MODELS, RESNET, ROOT, Case, main, rank_pids

EMULATE = [ROOT / "tests/emulate"]
OVERFLOW = {"overflow": [{"step": 2, "rank": 2}]}


class OnEmulator(Case):
    def on_gpu(self, *settings, **options):
        self.prefix = EMULATE
        try:
            result = self.train("run.device=cuda", *settings, **options)
            self.assertNotIn("self-check switches off", result.stderr)  # or a fallback would be under test
            return result
        finally:
            self.prefix = ()


class Following(OnEmulator):
    def test_each_model_on_1_3_and_8_ranks_with_a_skip_and_a_resume(self):
        plans = [(1, "allreduce"), (3, "reduce_scatter"), (8, "allreduce")]
        dtypes = ["fp32", "fp16", "bf16"]
        for number, model in enumerate(MODELS):
            wide_heads = {"heads": 1, "dropout": 0.1} if "heads" in model else {}
            self.configure(
                {**model, **wide_heads},
                train={"steps": 5, "batch": 9, "micro_batch": 2},
                debug=OVERFLOW,
                comm={"bucket_mb": 0.02},
                eval={"samples": 3},
                precision={"loss_scale": "dynamic"},
            )
            for turn, (ranks, reduce) in enumerate(plans):
                dtype = dtypes[(number + turn) % 3]
                self.environment["MPDIST_EMULATOR_SEED"] = str(3 * number + turn)
                settings, run = (
                    [f"precision.dtype={dtype}", f"comm.reduce={reduce}"],
                    f"{model['type']}-{ranks}",
                )
                with self.subTest(run):
                    self.train(*settings, run=f"{run}-cpu")
                    text = self.on_gpu(*settings, "run.stop_at=3", ranks=ranks, run=run).stdout
                    self.assertIn("CUDA emulator (not a GPU)", text)
                    self.assertEqual("over NCCL" in text, ranks > 1)
                    self.on_gpu(*settings, ranks=ranks, run=run)
                    self.assert_losses_close(run, f"{run}-cpu", 1e-4 if dtype == "fp32" else 1e-2)
                    self.assertEqual(self.column("scale", run), [1024, 1024, 512, 512, 512])

    def test_checkpoints_move_between_the_back_ends(self):
        self.configure(precision={"dtype": "fp32"}, train={"steps": 6, "batch": 4}, eval={"samples": 2})
        self.train(run="cpu")
        self.train("run.stop_at=2")
        self.on_gpu("run.stop_at=4", "comm.backend=mpi", ranks=2)
        self.train()
        self.assert_losses_close("run", "cpu", 1e-4)
        greedy = ["sample", "run", "--prompt", "the ", "--tokens", 20, "--temperature", 0]
        text = self.mpdist(*greedy, "--device", "cpu").stdout
        self.prefix = EMULATE
        self.assertEqual(self.mpdist(*greedy, "--device", "cuda").stdout, text)
        self.assertAlmostEqual(
            self.json("eval", "test.yaml", "run.device=cuda")["loss"],
            self.events("eval")[-1]["loss"],
            delta=1e-4,
        )

    def test_ordered_gives_the_same_bits_whatever_the_ranks_and_the_order_of_work(self):
        self.configure(
            {**LLAMA, "width": 64, "layers": 1, "dropout": 0.1},
            train={"steps": 4, "batch": 7, "micro_batch": 1},
            comm={"reduce": "ordered", "bucket_mb": 0.02},
            eval={"every": 2, "samples": 3},
            debug=OVERFLOW,
        )
        self.on_gpu()
        for ranks in (2, 3, 5, 8):
            self.environment["MPDIST_EMULATOR_SEED"] = str(ranks)
            self.on_gpu(f"comm.overlap={ranks != 3}", f"train.recompute={ranks == 2}", ranks=ranks, run=ranks)
            self.assert_same_runs("run", str(ranks))

    def test_ordered_gives_the_same_bits_in_the_other_families(self):
        """These are wide enough for the kernels' 16-byte accesses."""
        for seed, model in enumerate([{**RESNET, "width": 8}, LSTM, {**DCGAN, "width": 8}]):
            self.configure(
                model,
                train={"steps": 3, "batch": 8, "micro_batch": 2},
                comm={"reduce": "ordered", "bucket_mb": 0.02},
                eval={"samples": 2},
                debug=OVERFLOW,
            )
            with self.subTest(model["type"]):
                self.on_gpu(run=f"{seed}-alone")
                self.environment["MPDIST_EMULATOR_SEED"] = str(seed + 1)
                self.on_gpu(ranks=3, run=f"{seed}-three")
                self.assert_same_runs(f"{seed}-alone", f"{seed}-three")

    def test_doctor_passes(self):
        self.prefix = EMULATE
        report = self.json("doctor", "run.device=cuda")
        self.assertTrue(report["ok"])
        self.assertGreater(report["kernel_cases"], 1000)
        self.assertIn("cuBLASLt", report["software"]["libraries"])

    def test_an_old_gpu_and_a_cublas_without_epilogues(self):
        self.configure(
            {**GPT2, "heads": 1},
            train={"steps": 3, "batch": 2},
            eval={"samples": 2},
            precision={"dtype": "bf16"},
        )
        self.train(run="cpu")
        self.environment.update(MPDIST_EMULATOR_ARCH="75", MPDIST_EMULATOR_EPILOGUES="0")
        self.assertIn("sm_75", self.on_gpu().stdout)
        self.assert_losses_close("run", "cpu", 1e-2)


class Refusing(OnEmulator):
    def test_no_driver_no_device_or_too_little_memory(self):
        self.configure(MLP)
        for name, value, message in [
            ("DRIVER", "0", "driver"),
            ("DEVICES", "0", "GPU"),
            ("MEMORY_MB", "100", "memory"),
            ("MEMORY_MB", "170", "too little memory"),
        ]:
            self.environment[f"MPDIST_EMULATOR_{name}"] = value
            self.assertRegex(
                self.on_gpu("model.sizes=[2000, 2000, 2000]", code=2).stderr, f"mpdist: .*{message}"
            )
            del self.environment[f"MPDIST_EMULATOR_{name}"]
        self.assertFalse((self.folder / "run").exists())

    def test_ranks_that_share_a_gpu_are_told_of_the_way_through_the_host(self):
        self.configure(MLP, train={"steps": 2})
        self.environment["MPDIST_EMULATOR_DEVICES"] = "1"
        self.assertIn("comm.backend=mpi", self.on_gpu(ranks=2, code=2).stderr)
        self.assertIn("MPI through the host", self.on_gpu("comm.backend=mpi", ranks=2).stdout)

    def test_a_host_that_is_blocked_in_a_launch_still_names_a_stopped_rank(self):
        self.configure(MLP, train={"steps": 10**6}, comm={"bucket_mb": 0.001}, eval={"every": 0})
        self.environment["MPDIST_EMULATOR_QUEUE"] = "1"
        self.prefix = EMULATE
        job = self.start(self.command(["test.yaml", "run.device=cuda", "run.timeout=2"], ranks=2))
        if not (BIN / "emulator").exists():
            self.finish(job)
        self.wait_until(self.events, job)
        os.kill(rank_pids(job)[1], signal.SIGSTOP)
        self.assertRegex(self.finish(job, 1).stderr, r"mpdist: .*rank 1 .*does not answer")

    def test_several_gpus_without_nccl(self):
        self.configure(MLP, train={"steps": 1})
        self.on_gpu(run="alone")
        shutil.copytree(BIN / "emulator", self.folder / "modules", ignore=lambda *_: ["mpdist-nccl.so"])
        self.environment["MPDIST_MODULES"] = str(self.folder / "modules")
        self.refused("test.yaml", "run.device=cuda", saying="several GPUs need NCCL", ranks=2)


class WithoutGpu(Case):
    def test_asking_for_cuda_never_falls_back(self):
        if subprocess.run("nvidia-smi -L", shell=True, capture_output=True, check=False).returncode == 0:
            self.skipTest("this machine has a GPU")
        self.refused("test.yaml", "run.device=cuda", saying="(?i)cuda|driver")
        self.assertIn("device     cpu", self.train("run.device=auto").stdout)


if __name__ == "__main__":
    main()
