"""train.freeze, optimizer.groups, and a new head for other classes."""

import array
import math
import os
import re
import struct

from support import DCGAN, GPT2, LLAMA, LSTM, MLP, RESNET, Case, floats, main, write_npy

FROZEN = [
    (GPT2, "[transformer.wte, transformer.h.0, '*.ln_2.weight']"),
    (LLAMA, "['*', '!*.q_proj']"),
    (LSTM, "[embed, '*.recurrent']"),
    (MLP, "layers.0"),
    (RESNET, "[conv1, bn1, 'layer[12]']"),
    (DCGAN, "[generator.project, generator.0.norm, discriminator.0]"),
]


def rounded(data):
    """FP32 bytes as the fp16 bytes that a frozen tensor is saved in."""
    return struct.pack(f"<{len(data) // 4}e", *array.array("f", data))


def flip_in_memory(pid, data):
    """Flips the first bit of these bytes wherever a process has them."""
    with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        for span in re.findall(r"^(\w+)-(\w+) rw-p 0+ 00:00 ", maps.read(), re.MULTILINE):
            start, end = (int(address, 16) for address in span)
            try:
                content = os.pread(memory.fileno(), min(end - start, 1 << 26), start)
            except OSError:  # the process runs on, and has unmapped it since
                continue
            for found in re.finditer(re.escape(data), content):
                os.pwrite(memory.fileno(), bytes([data[0] ^ 1]), start + found.start())


class Freezing(Case):
    def test_frozen_tensors_stay_and_have_no_optimizer_state_in_any_family(self):
        for model, patterns in FROZEN:
            with self.subTest(model["type"]):
                name = model["type"]
                self.configure(model, train={"steps": 3})
                self.train(run=name)
                self.train(f"model.from={name}", f"train.freeze={patterns}", run=f"{name}-tuned")
                before, after = self.tensors(name), self.tensors(f"{name}-tuned")
                weights = [key for key in before if key.startswith("weights/") and "running" not in key]
                frozen = [key for key in weights if key.replace("weights/", "adamw.moment1/") not in after]
                self.assertTrue(0 < len(frozen) < len(weights))
                for key in weights:
                    if key in frozen:
                        self.assertEqual(after[key], rounded(before[key]), key)
                    else:
                        self.assertNotEqual(after[key], before[key], key)

    def test_a_frozen_batch_norm_keeps_its_statistics(self):
        self.configure(RESNET, train={"steps": 3})
        self.train()
        self.train("model.from=run", "train.freeze=bn1", run="tuned")
        before, after = self.tensors(), self.tensors("tuned")
        self.assertEqual(before["weights/bn1.running_mean"], after["weights/bn1.running_mean"])
        moving = "weights/layer1.0.bn1.running_mean"
        self.assertNotEqual(before[moving], after[moving])

    def test_freezing_and_groups_give_the_same_bits_on_any_ranks_and_through_a_resume(self):
        self.configure(
            {**GPT2, "dropout": 0.1},
            train={"freeze": ["transformer.h.0"], "micro_batch": 2},
            optimizer={"groups": [{"match": "*.bias", "lr": 0.01, "type": "sgd"}]},
            comm={"reduce": "ordered"},
        )
        self.assertIn("group      *.bias: sgd at a rate of 0.01,", self.train().stdout)
        self.train("run.stop_at=5", ranks=3, run="other")
        self.train(ranks=2, run="other")
        self.assert_same_runs("run", "other")
        loss = self.events("eval")[-1]["loss"]
        self.mpdist("export", "run", "exported")
        for model in ("run", "exported"):
            self.assertAlmostEqual(self.json("eval", "test.yaml", model)["loss"], loss, delta=1e-6)

    def test_a_frozen_parameter_costs_two_bytes_and_no_backward_work(self):
        self.configure({**GPT2, "layers": 8, "width": 512, "heads": 8, "vocab": 256})
        whole = self.json("plan", "test.yaml")
        plan = self.json("plan", "test.yaml", "train.freeze=['*', '!transformer.ln_f']")
        self.assertEqual(plan["parameters"], whole["parameters"])
        self.assertEqual(plan["parameters"] - plan["frozen_parameters"], 2 * 512)
        state = sum(plan["memory"][kind] for kind in ("replica", "gradients", "wire", "master", "optimizer"))
        self.assertAlmostEqual(state / plan["parameters"], 2, delta=0.01)
        self.assertAlmostEqual(plan["flops_per_step"] / whole["flops_per_step"], 1 / 3, delta=0.01)
        self.assertLess(plan["memory"]["activations"], whole["memory"]["activations"] / 5)

    def test_a_group_has_its_own_rate_and_decay(self):
        """One step of plain SGD moves a weight by the rate times its gradient and decay."""
        self.configure(MLP, train={"steps": 1}, precision={"dtype": "fp32"})
        sgd = ["optimizer.type=sgd", "optimizer.clip=0"]
        self.train(*sgd, "optimizer.lr=0", run="start")
        self.train(*sgd, "optimizer.lr=0.1", run="plain")
        self.train(
            *sgd, "optimizer.lr=0.1", "optimizer.groups=[{match: layers.0, lr: 0.2, weight_decay: 0.5}]"
        )
        start, plain, grouped = (self.tensors(run) for run in ("start", "plain", "run"))
        self.assertEqual(plain["weights/layers.1.weight"], grouped["weights/layers.1.weight"])
        for name, decay in (("weights/layers.0.weight", 0.5), ("weights/layers.0.bias", 0)):
            for first, own, other in zip(
                *(floats(run[name]) for run in (start, grouped, plain)), strict=True
            ):
                self.assertAlmostEqual(own, first + 2 * (other - first) - 0.2 * decay * first, delta=1e-6)

    def test_a_frozen_tensor_that_changes_in_memory_ends_the_run_unsaved(self):
        self.configure(MLP, train={"steps": 10**7, "freeze": "layers.0"}, comm={"verify_every": 50})
        self.train("run.stop_at=2")
        job = self.start(self.command(["test.yaml"]))
        self.wait_until(lambda: len(self.events()) > 2, job)
        try:
            flip_in_memory(job.pid, self.tensors()["weights/layers.0.weight"])
        except PermissionError:
            self.skipTest("this needs the privilege to write to a child's memory")
        result = self.finish(job, code=1)
        self.assertIn("the frozen weights on rank 0", result.stderr)
        self.assertNotIn("tried again", result.text)
        self.assertEqual(self.saved_steps(), [2])

    def test_patterns_without_effect_are_refused(self):
        for setting, saying in (
            ("train.freeze=h.0", r'"h.0" matches no parameter; the model has names such as transformer\.'),
            ("train.freeze=[transformer, !transformer.ln_f]", "! needs quotes"),
            ("train.freeze=*", "nothing to train"),
            ("train.freeze=['!transformer.ln_f']", r"freezes nothing there.*put '\*' before it"),
            ("optimizer.groups=[{match: '*.bias', weight_decay: 0.1}]", "only biases"),
            ("optimizer.groups=[{match: head, lr: 1}]", '"head" matches no parameter'),
            ("optimizer.groups=[{match: '*'}, {match: '*.bias', lr: 1}]", "in no earlier group"),
            ("optimizer.groups=[{match: '*', learning_rate: 1}]", "unknown key"),
            ("optimizer.groups=[{match: '*', type: lion}]", "adamw, sgd"),
        ):
            self.refused("test.yaml", setting, saying=saying)
        self.assertFalse((self.folder / "run").exists())


class Heads(Case):
    def setUp(self):
        super().setUp()
        self.configure({key: RESNET[key] for key in ("type", "layers", "width")}, train={"steps": 2})

    def arrays(self, name, classes):
        write_npy(self.folder / f"{name}.npy", "f", (30, 8, 8), [math.sin(i) for i in range(30 * 64)])
        write_npy(self.folder / f"{name}-labels.npy", "i", (30,), [i % classes for i in range(30)])
        return f"data.train={name}.npy", f"data.train_targets={name}-labels.npy"

    def test_more_classes_grow_the_head_and_fewer_keep_it(self):
        self.train(*self.arrays("three", 3))
        old = self.tensors()["weights/fc.weight"]
        text = self.train(
            *self.arrays("five", 5), "model.from=run", "optimizer.lr=0", ranks=2, run="more"
        ).text
        self.assertIn("a new head for 5, of which 3 keep their weights", text)
        new = self.tensors("more")["weights/fc.weight"]
        self.assertEqual((len(new), new[: len(old)]), (len(old) // 3 * 5, old))
        text = self.train(*self.arrays("two", 2), "model.from=run", "optimizer.lr=0", run="fewer").text
        self.assertNotIn("new head", text)
        self.assertEqual(self.tensors("fewer")["weights/fc.weight"], old)

    def test_a_resnet_is_tuned_at_its_own_rate(self):
        self.train(*self.arrays("three", 3))
        text = self.train(*self.arrays("three", 3), "model.from=run", "optimizer.lr=auto", run="tuned").stdout
        self.assertIn("rate       0.001, linear decay", text)

    def test_the_best_model_has_the_new_head_even_at_step_0(self):
        self.train(*self.arrays("three", 3))
        settings = [*self.arrays("five", 5), "model.from=run", "data.valid_fraction=0.3", "optimizer.lr=3"]
        self.assertRegex(self.train(*settings, run="worse").text, "best validation loss was .*, at step 0")
        self.assertEqual(self.json("inspect", "worse/checkpoints/best")["model"]["outputs"], 5)

    def test_a_new_head_resumes_and_cannot_be_frozen(self):
        self.train(*self.arrays("three", 3))
        settings = [*self.arrays("five", 5), "model.from=run", "model.image_height=12", "train.steps=4"]
        self.train(*settings, run="whole")
        self.train(*settings, "run.stop_at=2", run="parts")
        self.train(*settings, run="parts")
        self.assert_same_runs("whole", "parts")
        self.refused(
            "test.yaml", *settings, "run.dir=no", "train.freeze=fc", saying="the head is new and must learn"
        )


if __name__ == "__main__":
    main()
