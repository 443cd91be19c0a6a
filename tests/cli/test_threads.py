"""A run's threads: none waits for one that has no core, and OpenMP's settings do not confine them."""

import ctypes
import os
from pathlib import Path

from support import GPT2, Case, main

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT, ANY_THREAD = 17, 0x4206, 0x4207, 0x40000000
LIBC = ctypes.CDLL(None, use_errno=True)


def ptrace(request, thread):
    return LIBC.ptrace(ctypes.c_long(request), ctypes.c_long(thread), None, None) == 0


class Threads(Case):
    def start_run(self):
        self.configure({**GPT2, "width": 64, "context": 64}, run={"threads": 2}, train={"steps": 10**9})
        job = self.start(self.command(["test.yaml", "eval.every=never"]))
        self.wait_until(self.events, job)
        return job

    @staticmethod
    def busiest_worker(job):
        """The others only keep watch."""
        tasks = [task for task in Path(f"/proc/{job.pid}/task").iterdir() if int(task.name) != job.pid]
        ticks = {task: (task / "stat").read_text().rpartition(")")[2].split()[11] for task in tasks}
        busiest = max(tasks, key=lambda task: int(ticks[task]))
        return int(busiest.name) if int(ticks[busiest]) >= 5 else None

    def test_steps_go_on_while_a_worker_is_stopped(self):
        job = self.start_run()
        self.wait_until(lambda: self.busiest_worker(job), job)
        worker = self.busiest_worker(job)

        def steps_go_on_without_it():
            """False where it was stopped within a piece of work, for which the step has to wait."""
            steps = len(self.events())
            self.wait_until(lambda: len(self.events()) > steps, job)
            if not ptrace(PTRACE_SEIZE, worker):
                self.skipTest("this needs ptrace")
            ptrace(PTRACE_INTERRUPT, worker)
            os.waitpid(worker, ANY_THREAD)
            try:
                before = len(self.events())
                self.wait_until(lambda: len(self.events()) > before + 3 or self.is_asleep(job), job)
                return len(self.events()) > before + 3
            finally:
                ptrace(PTRACE_DETACH, worker)

        self.assertTrue(any(steps_go_on_without_it() for _ in range(200)))

    @staticmethod
    def is_asleep(job):
        return Path(f"/proc/{job.pid}/stat").read_text().rpartition(")")[2].split()[0] == "S"

    def test_openmps_binding_leaves_the_workers_their_cores(self):
        if len(os.sched_getaffinity(0)) < 2:
            self.skipTest("this needs two cores")
        self.environment["OMP_PROC_BIND"] = "true"
        job = self.start_run()
        self.wait_until(lambda: self.busiest_worker(job), job)
        self.assertTrue(os.sched_getaffinity(self.busiest_worker(job)) - os.sched_getaffinity(job.pid))


if __name__ == "__main__":
    main()
