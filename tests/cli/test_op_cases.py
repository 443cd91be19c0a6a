"""test_kernels accounts for every case, whatever happens to the GPU."""

import re

from support import BIN, ROOT, Case, main


class LostGpu(Case):
    def run_cases(self, code, **settings):
        """The output, the number of cases that passed, and the names of those that failed."""
        self.environment.update(TEST_KERNEL="fold", TEST_VERBOSE="1")
        self.environment.update({f"MPDIST_EMULATOR_{name}": str(value) for name, value in settings.items()})
        result = self.finish(self.start([ROOT / "tests/emulate", BIN / "test_kernels", "cuda"]), code)
        counts = re.findall(r"^cuda \w+ \(.*\): (\d+) passed, (\d+) failed$", result.stdout, re.MULTILINE)
        failed = re.findall(r"^FAILED (cuda \w+): (fold [^:]*):", result.stdout, re.MULTILINE)
        self.assertEqual(len(counts), 3, result.text)
        self.assertEqual(sum(int(count) for _, count in counts), len(failed), result.text)
        return result, sum(int(count) for count, _ in counts), [" ".join(name) for name in failed]

    @staticmethod
    def started(result):
        return re.findall(r"^cuda \w+ fold .*", result.stdout, re.MULTILINE)

    def setUp(self):
        super().setUp()
        self.environment["TEST_HEAVY"] = "0"
        result, passed, _ = self.run_cases(0, TRACE=1)
        self.cases = self.started(result)
        self.calls = re.findall(r"^emulator: call \d+, (.*)", result.stderr, re.MULTILINE)
        self.assertEqual(len(self.cases), passed)

    def test_the_cases_after_a_failure_run_in_a_new_process(self):
        launches = [number for number, call in enumerate(self.calls, 1) if "fold" in call]
        for is_lost in (0, 1):
            result, passed, failed = self.run_cases(
                1, TRACE=0, FAIL=launches[len(launches) // 4], STICKY=is_lost
            )
            self.assertEqual(self.started(result), self.cases)
            self.assertEqual(passed + len(failed), len(self.cases))
            self.assertIn("the GPU (CUDA emulator", result.stdout)
            self.assertLess(self.cases.index(failed[0]), len(self.cases) / 2)
            self.assertGreater(passed, len(failed))

    def test_a_gpu_that_does_not_open_fails_every_case(self):
        first_allocation = self.calls.index("cudaMalloc") + 1
        result, passed, failed = self.run_cases(1, FAIL=first_allocation, STICKY=1)
        self.assertIn("FAILED opening the GPU: cannot use GPU 0", result.stdout)
        self.assertEqual((passed, failed), (0, self.cases))

    def test_no_gpu_is_a_skip(self):
        self.environment["MPDIST_EMULATOR_DEVICES"] = "0"
        job = self.start([ROOT / "tests/emulate", BIN / "test_kernels", "cuda"])
        self.assertIn("skipped: CUDA finds no GPU", job.communicate(timeout=120)[0])
        self.assertEqual(job.returncode, 77)


if __name__ == "__main__":
    main()
