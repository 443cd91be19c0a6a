"""TensorBoard's own reader sees each step once, also after a resume that went back."""

import shutil

from support import Case
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


class Board(Case):
    def test_scalars_across_a_resume(self):
        self.train("run.stop_at=9", "checkpoint.every=5", "eval.every=4")
        shutil.rmtree(self.checkpoint(step=9))
        self.train("eval.every=4", "optimizer.lr=0.01", "run.resume=changed")
        board = EventAccumulator(str(self.folder / "run/tensorboard")).Reload()
        for tag, kind, field in [
            ("train/loss", "step", "loss"),
            ("precision/scale", "step", "scale"),
            ("eval/loss", "eval", "loss"),
        ]:
            self.assertGreater(len(self.events(kind)), 1)
            for point, event in zip(board.Scalars(tag), self.events(kind), strict=True):
                self.assertEqual(point.step, event["step"])
                self.assertAlmostEqual(point.value / event[field], 1, places=6)
