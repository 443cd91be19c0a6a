"""Runs on the emulator that go wrong without a particular wait. tests/emulator/barriers finds the need."""

from support import MLP, ROOT, Case, main, write_npy


class Validation(Case):
    def test_a_batch_is_not_overwritten_while_the_gpu_still_needs_it(self):
        """There are more batches than the data loader has buffers, and each has another loss."""
        write_npy(self.folder / "x.npy", "f", (12, 5), [1] * 60)
        write_npy(self.folder / "y.npy", "f", (12, 3), range(36))
        self.configure(
            MLP,
            data={"train": "x.npy", "train_targets": "y.npy", "valid": "x.npy", "valid_targets": "y.npy"},
            train={"steps": 1, "batch": 2},
            precision={"dtype": "fp32"},
            eval={"samples": "all"},
        )
        self.train(run="cpu")
        self.prefix = [ROOT / "tests/emulate"]
        self.train("run.device=cuda")
        own, exact = self.events("eval")[-1], self.events("eval", "cpu")[-1]
        self.assertGreaterEqual(own["count"], 12)
        self.assertAlmostEqual(own["loss"] / exact["loss"], 1, delta=1e-5)


if __name__ == "__main__":
    main()
