"""SIGKILL to a random rank at a random moment, and very long runs. MPDIST_KILLS sets the number of kills."""

import contextlib
import os
import random
import signal
import time
from pathlib import Path

from support import GPT2, MLP, SANITIZED, Case, main, rank_pids


class Endurance(Case):
    def test_every_kill_resumes_to_the_bits_of_the_unbroken_run(self):
        self.configure(
            {**GPT2, "dropout": 0.1},
            train={"steps": 10**7},
            checkpoint={"every": 3, "keep": 2},
            eval={"every": 7},
            precision={"init_scale": 2**18, "growth_interval": 5},
        )
        generator = random.Random(0)
        for _ in range(int(os.environ.get("MPDIST_KILLS", "8"))):
            saved = self.saved_steps()
            job = self.start(self.command(["test.yaml"], 3))
            if generator.random() < 0.8:
                self.wait_until(lambda saved=saved: self.saved_steps() != saved, job)
            else:
                self.wait_until(lambda job=job: len(rank_pids(job)) == 3, job)
                time.sleep(generator.uniform(0, 0.4))
            time.sleep(generator.uniform(0, 0.03))
            os.kill(rank_pids(job)[generator.randrange(3)], signal.SIGKILL)
            result = self.finish(job, None)
            self.assertNotEqual(result.returncode, 0)
            self.assertNotIn("damaged", result.text)
            self.assertGreaterEqual(self.saved_steps()[-1:], saved[-1:])
        end = f"run.stop_at={self.saved_steps()[-1] + 10}"
        self.train(end, ranks=3)
        self.train(end, "checkpoint.every=never", ranks=3, run="unbroken")
        self.assert_same_runs("run", "unbroken")

    def test_20000_steps_grow_neither_memory_nor_descriptors(self):
        if SANITIZED:
            self.skipTest("the sanitizer holds freed memory back")
        self.configure(
            MLP,
            data={"valid_fraction": 0.01},
            train={"steps": 20000},
            checkpoint={"every": 100},
            eval={"every": 50},
        )
        job = self.start(self.command(["test.yaml"], 2))
        self.wait_until(self.saved_steps, job)
        samples = {pid: [] for pid in rank_pids(job).values()}
        self.assertEqual(len(samples), 2)
        with contextlib.suppress(OSError):
            while self.saved_steps()[-1] < 19500:
                for pid, taken in samples.items():
                    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
                    taken.append((pages * os.sysconf("SC_PAGESIZE"), len(os.listdir(f"/proc/{pid}/fd"))))
                time.sleep(0.01)
        self.finish(job)
        for taken in samples.values():
            quarter = len(taken) // 4
            early, late = taken[quarter : 2 * quarter], taken[-quarter:]
            self.assertLess(min(size for size, _ in late) - max(size for size, _ in early), 256 << 10)
            self.assertLessEqual(min(count for _, count in late), max(count for _, count in early))


if __name__ == "__main__":
    main()
