"""data.weights, and each item's own validation."""

import json
import random
import re

from support import GPT2, MLP, RESNET, Case, main, prose, write_npy
from test_images import png


class Mixing(Case):
    def write_records(self, **counts):
        for name, count in counts.items():
            lines = [
                json.dumps({"prompt": f"{name}{i} ", "response": name * (1 + i % 5)}) for i in range(count)
            ]
            (self.folder / f"{name}.jsonl").write_text("\n".join(lines))
        return [f"{name}.jsonl" for name in counts]

    def assert_sources_add_up(self, result, names):
        sources = result["sources"]
        self.assertEqual([source["name"] for source in sources], names)
        self.assertEqual(sum(source["count"] for source in sources), result["count"])
        for field in {"loss", "accuracy"} & set(result):
            total = sum(source[field] * source["count"] for source in sources)
            self.assertAlmostEqual(total / result["count"], result[field], delta=1e-9)

    def test_a_mixture_is_the_same_on_any_ranks_and_across_a_resume(self):
        names = self.write_records(a=200, b=12)
        self.configure(
            data={"train": names, "weights": [1, 3], "template": "none"},
            train={"micro_batch": 2, "steps": 6},
            comm={"reduce": "ordered"},
        )
        text = self.train(run="one").text
        self.assertRegex(text, r"mixture +a.jsonl: 25% of the samples, which is 0.0625 epochs of its 192\n")
        self.assertRegex(text, r"b.jsonl: 75% of the samples, which is 3.273 epochs of its 11\n")
        self.assertRegex(text, r"validation at step 6.*\n  a.jsonl: loss \d.* targets\n  b.jsonl: loss \d")
        self.train("run.stop_at=3", ranks=3, run="more")
        self.refused("test.yaml", "run.dir=more", "data.weights=[1,1]", saying="data.weights: ")
        self.train(ranks=2, run="more")
        self.assert_same_runs("one", "more")
        event = self.events("eval", "one")[0]
        self.assert_sources_add_up(event, names)
        self.assertEqual(self.json("eval", "one")["sources"], event["sources"])
        self.assertNotIn("sources", self.json("eval", "one", "data.train=a.jsonl"))
        self.assertIn(b"sources/b.jsonl/loss", next((self.folder / "one/tensorboard").iterdir()).read_bytes())
        self.assertTrue((self.folder / "one/checkpoints/best").exists(), "an item repeats, so it can overfit")

    def test_each_item_of_data_valid_has_the_loss_that_it_has_alone(self):
        names = self.write_records(a=11, b=3, c=20)
        self.configure(data={"train": names[2], "valid": names[:2], "template": "none"})
        self.train(ranks=2)
        event = self.events("eval")[0]
        self.assert_sources_add_up(event, names[:2])
        for source in event["sources"]:
            alone = self.json("eval", "run", "data.valid=" + source["name"])
            self.assertEqual((alone["loss"], alone["count"]), (source["loss"], source["count"]))

    def test_a_weight_of_0_is_validated_and_not_learned(self):
        (self.folder / "digits.txt").write_text("".join(random.Random(0).choices("0123", k=3000)))
        (self.folder / "words.txt").write_text(prose(600))
        names = ["words.txt", "digits.txt"]
        self.configure(GPT2, data={"train": names}, optimizer={"lr": 0.02})
        losses = []
        for run, weights in (("words", "[1,0]"), ("digits", "[0,0.5]")):
            self.train("data.weights=" + weights, run=run)
            self.assert_sources_add_up(self.events("eval", run)[0], names)
            losses.append([source["loss"] for source in self.events("eval", run)[0]["sources"]])
        self.assertLess(losses[0][0] + 1, losses[1][0])
        self.assertLess(losses[1][1] + 1, losses[0][1])

    def test_arrays_and_images_have_sources_with_their_metrics(self):
        for name, label, count in (("a", 0, 30), ("b", 2, 20)):
            write_npy(self.folder / f"{name}.npy", "f", (count, 5), [label] * 5 * count)
            write_npy(self.folder / f"{name}-labels.npy", "i", (count,), [label] * count)
            for i in range(count // 5):
                folder = self.folder / name / f"class{i % 2}"
                folder.mkdir(parents=True, exist_ok=True)
                (folder / f"{i}.png").write_bytes(png([[40 * label + i] * 8] * 8))
        data = {
            "train": ["a.npy", "b.npy"],
            "train_targets": ["a-labels.npy", "b-labels.npy"],
            "weights": [0, 1],
        }
        self.configure({**MLP, "loss": "cross_entropy"}, data=data, optimizer={"lr": 0.1})
        self.train()
        sources = self.events("eval")[0]["sources"]
        self.assertEqual([(own["count"], own["accuracy"]) for own in sources], [(3, 0), (2, 1)])
        self.configure(RESNET, data={"train": ["a", "b"], "valid": ["a", "b"], "weights": [1, 2]})
        text = self.train("train.steps=3", run="images").text
        self.assertEqual(re.findall(r"epochs of its (\d+)", text), ["6", "4"])
        event = self.events("eval", "images")[0]
        self.assert_sources_add_up(event, ["a", "b"])
        self.assertEqual(event["sources"][1]["loss"], self.json("eval", "images", "data.valid=b")["loss"])

    def test_weights_that_cannot_be_met_are_refused(self):
        (self.folder / "short.txt").write_text("too short")
        self.configure(data={"train": ["text.txt", "short.txt"]})
        for weights, saying in {
            "[1,2,3]": "has 3 numbers, but data.train has 2 items",
            "[0,0]": "all 0",
            "[1,-1]": "data.weights",
            "[1,1e-9]": "less than a millionth",
            "[1,1]": "short.txt a share, but it has no sample",
        }.items():
            self.refused("test.yaml", "data.weights=" + weights, saying=saying)


if __name__ == "__main__":
    main()
