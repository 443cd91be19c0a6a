"""What is learned and what is validated: a fair hold-out, a place that belongs to its data, and classes,
tokenizers and dates that keep their meaning."""

import json
import os
import random
import shutil
import time

from support import GPT2, RESNET, Case, main, prose, write_npy
from test_images import banded, png
from test_text import WithTokenizer

TINY = {**GPT2, "layers": 1}
CLASSIFIER = {"type": "mlp", "sizes": [4, 16, 4], "loss": "cross_entropy"}


def numbers(count, seed=0):
    return "".join(random.Random(seed).choices("0123456789", k=count))


class WithData(Case):
    def write_rows(self, labels, name=""):
        """Each class lights its own input."""
        draw = random.Random(0)
        values = [(column == label) + draw.gauss(0, 0.1) for label in labels for column in range(4)]
        write_npy(self.folder / f"{name}x.npy", "f", (len(labels), 4), values)
        write_npy(self.folder / f"{name}y.npy", "i", (len(labels),), labels)
        return {"train": "x.npy", "train_targets": "y.npy"}

    def write_records(self, name, pairs):
        lines = (json.dumps({"prompt": prompt, "response": response}) for prompt, response in pairs)
        (self.folder / name).write_text("\n".join(lines) + "\n")

    def write_images(self, root, classes, count):
        """`classes` gives each folder's band."""
        for name, band in classes.items():
            (self.folder / root / name).mkdir(parents=True)
            for number in range(count):
                image = png(banded(band, 8, 8, random.Random(f"{root}{name}{number}")))
                (self.folder / root / name / f"{number:03}.png").write_bytes(image)

    def evaluate(self, *words):
        return self.json("eval", "test.yaml", *words)


class HoldingOut(WithData):
    def test_rows_sorted_by_class(self):
        data = self.write_rows([0] * 140 + [1] * 140 + [2] * 90 + [3] * 30)
        self.configure(CLASSIFIER, data=data, train={"steps": 150}, optimizer={"lr": 0.03})
        self.train("eval.samples=all")
        self.assertEqual([self.events("eval")[-1][field] for field in ("count", "accuracy")], [40, 1])
        self.train("eval.samples=all", "data.hold_out=end", run="end")
        self.assertEqual(self.events("eval", "end")[-1]["accuracy"], 0.25)

    def test_records_sorted_by_their_answer_and_the_seed_decides(self):
        """The count of targets tells which records were held out."""
        self.write_records("r.jsonl", [(f"q{i}", "a" * (1 + i // 20)) for i in range(200)])
        self.configure(TINY, data={"train": "r.jsonl"}, train={"steps": 1}, eval={"samples": "all"})
        self.train()
        self.assertEqual(self.events("eval")[-1]["count"], sum(2 * (length + 1) for length in range(1, 11)))
        self.write_records("r.jsonl", [(f"q{i}", "a" * (1 + i % 10)) for i in range(200)])
        for seed in range(3):
            self.train(f"run.seed={seed}", run=seed)
        self.assertGreater(len({self.events("eval", str(seed))[-1]["count"] for seed in range(3)}), 1)

    def test_a_small_last_corpus_is_trained_on_and_validated(self):
        (self.folder / "corpus").mkdir()
        (self.folder / "corpus/plays.txt").write_text(prose(4000))
        (self.folder / "corpus/zdomain.txt").write_text("0123456789" * 150)
        self.configure(TINY, train={"steps": 150, "batch": 16}, optimizer={"lr": 0.01})
        for run, items in (("list", "[corpus/plays.txt, corpus/zdomain.txt]"), ("folder", "corpus")):
            self.train(f"data.train={items}", "eval.samples=all", run=run)
            self.assertLess(self.evaluate(run, "data.valid=corpus/zdomain.txt")["loss"], 1)
            self.assertLess(self.events("eval", run)[-1]["loss"], 1)

    def test_few_samples_are_spread_over_all_of_data_valid(self):
        (self.folder / "a.txt").write_text(prose(500, seed=1))
        (self.folder / "b.txt").write_text(numbers(len(prose(500, seed=1))))
        self.train("train.steps=40")
        a, b, both = (self.evaluate(f"data.valid={v}")["loss"] for v in ("a.txt", "b.txt", "[a.txt, b.txt]"))
        self.assertAlmostEqual(both, (a + b) / 2, delta=(b - a) / 8)
        first = [self.evaluate(f"data.valid={v}", "eval.pick=first") for v in ("a.txt", "[a.txt, b.txt]")]
        self.assertEqual(first[0]["loss"], first[1]["loss"])

    def test_validation_files_among_the_training_files_are_left_out(self):
        (self.folder / "all").mkdir()
        shutil.copy(self.folder / "text.txt", self.folder / "all/train.txt")
        (self.folder / "all/valid.txt").write_text(numbers(9000))
        (self.folder / "link.txt").symlink_to("all/valid.txt")
        self.train("data.valid=all/valid.txt", run="apart")
        cases = [("all", "all/valid.txt"), ("all/*.txt", "link.txt"), ("all/train.txt", "all")]
        for run, (train, valid) in enumerate(cases):
            self.assertIn(
                "left out of", self.train(f"data.train={train}", f"data.valid={valid}", run=run).text
            )
            self.assert_same_runs(str(run), "apart")
        self.assertIn("both name", self.train("data.valid=text.txt").stdout)

    def test_validation_arrays_among_the_training_arrays_are_left_out(self):
        self.write_rows([0, 1, 2, 3] * 10, "train-")
        self.write_rows([0, 1] * 4, "valid-")
        data = {"train": "*-x.npy", "train_targets": "*-y.npy"}
        self.configure(CLASSIFIER, data={**data, "valid": "valid-x.npy", "valid_targets": "valid-y.npy"})
        self.assertIn("40 rows in 1 file", self.train().stdout)

    def test_a_file_that_is_named_twice_is_not_validated_on(self):
        self.refused("test.yaml", "data.train=[text.txt, ./t*.txt]", saying="names .*text.txt twice")
        self.train("data.train=[text.txt, text.txt]", "data.valid_fraction=0")

    def test_a_model_and_its_export_keep_their_hold_out_under_another_seed(self):
        self.write_records("r.jsonl", [(f"q{i}", "a" * (1 + i % 7)) for i in range(200)])
        self.configure(TINY, data={"train": "r.jsonl"})
        self.train(run="base")
        self.mpdist("export", "base", "model")
        self.assertNotIn(bytes(self.folder), (self.folder / "model/model.safetensors").read_bytes())
        for source in ("base", "model"):
            self.configure({"from": source}, data={"train": "r.jsonl"}, run={"seed": 5})
            self.train(run=f"from-{source}")
            first = self.events("eval", f"from-{source}")[0]
            self.assertEqual(first["loss"], self.events("eval", "base")[-1]["loss"])

    def test_a_run_inside_its_data_resumes(self):
        (self.folder / "book").mkdir()
        shutil.copy(self.folder / "text.txt", self.folder / "book")
        self.train()
        for item, run in (("book", "book/run"), ("book/*", "book/other"), ("*k/*", "book/third")):
            self.train(f"data.train={item}", "run.stop_at=5", run=run)
            self.train(f"data.train={item}", run=run)
            self.assert_same_runs(run, "run")

    def test_circular_links_count_each_folder_once(self):
        for name, other in (("a", "b"), ("b", "a")):
            (self.folder / "tree" / name).mkdir(parents=True)
            (self.folder / "tree" / name / "t.txt").write_text(prose(200))
            (self.folder / "tree" / name / "other").symlink_to(f"../{other}")
            (self.folder / "tree" / name / "up").symlink_to("..")
        for run, item in enumerate(["tree/**/*.txt", "tree", "tree/**/**/t.txt"]):
            job = self.start(self.command(["test.yaml", f"data.train={item}", f"run.dir={run}"]))
            job.wait(timeout=60)
            self.assertIn("in 2 files", self.finish(job).stdout)


class PlaceInTheData(WithData):
    def setUp(self):
        super().setUp()
        self.pairs = [(f"q{i}", "a" * (1 + i % 7)) for i in range(220)]
        self.write_records("r.jsonl", self.pairs[:100])
        self.configure(
            TINY,
            data={"train": "r.jsonl", "valid_fraction": 0},
            train={"steps": None, "epochs": 1, "batch": 10},
            precision={"dtype": "fp32"},
        )

    def test_other_data_gets_its_whole_epoch(self):
        self.train(run="first")
        self.write_records("other.jsonl", self.pairs[100:200])
        self.assertIn(
            "starts at its beginning", self.train("run.from=first", "data.train=other.jsonl").stdout
        )
        self.assertEqual(self.column("step"), list(range(11, 21)))
        stepless = ["run.from=first", "data.train=other.jsonl", "train.steps=10", "run.dir=none"]
        self.refused("test.yaml", *stepless, saying="no step is left for the new data")
        self.refused("test.yaml", "run.from=first", "run.dir=none", saying="has been through train.epochs")

    def test_appended_records_start_anew_and_in_a_new_runs_order(self):
        """At a rate of 0 a step's loss tells its samples."""
        self.train("optimizer.lr=0", "run.stop_at=5")
        self.write_records("r.jsonl", self.pairs[:120])
        self.train("optimizer.lr=0", run="fresh")
        text = self.train("optimizer.lr=0", "run.resume=changed", "run.stop_at=8").stdout
        self.assertIn("starts at its beginning", text)
        self.train("optimizer.lr=0")
        self.assertEqual(self.column("loss")[5:], self.column("loss", "fresh"))

    def test_what_was_trained_on_stays_out_of_validation_when_the_data_changes(self):
        settings = ["optimizer.lr=0", "data.valid_fraction=0.1", "eval.samples=all"]
        self.train(*settings)
        before = self.events("eval")[-1]
        self.write_records("r.jsonl", random.Random(0).sample(self.pairs[:120], 120))
        self.train(*settings, "run.resume=changed")
        after = self.events("eval")[-1]
        self.assertEqual(after["count"], before["count"])
        self.assertAlmostEqual(after["loss"], before["loss"], delta=1e-6)

    def test_the_schedule_keeps_its_place_when_the_batch_changes(self):
        settings = ["train.epochs=4", "schedule.type=cosine", "schedule.warmup=4"]
        self.train(*settings, "train.batch=5", run="unbroken")
        self.train(*settings, "train.batch=5", "run.stop_at=40")
        text = self.train(*settings, "train.batch=20", "run.resume=changed", "run.stop_at=43").stdout
        self.assertNotIn("learning rate moves", text)
        self.train(*settings, "train.batch=20")
        for own, other in zip(self.column("lr")[40:], self.column("lr", "unbroken")[40::4], strict=True):
            self.assertAlmostEqual(own, other, delta=1e-12)
        text = self.train(*settings, "train.batch=20", "train.epochs=8", "run.resume=changed").stdout
        self.assertIn(f"the learning rate moves from 0 to {self.column('lr')[50]:.3g}", text)


class ChangedFiles(WithData):
    def start_endless(self, *settings, ranks=1):
        job = self.start(self.command(["test.yaml", "train.steps=100000000", *settings], ranks))
        self.wait_until(lambda: len(self.events()) > 3, job)
        return job

    def finish_soon(self, job, code):
        job.wait(timeout=60)
        return self.finish(job, code)

    def test_text_that_is_rewritten_under_a_job(self):
        job = self.start_endless("run.resume=changed", "run.log_every=1h", ranks=2)
        with open(self.folder / "text.txt", "r+") as file:
            file.write(numbers(2000))
        self.assertRegex(self.finish_soon(job, 2).stderr, r"text.txt was written to[\s\S]*content differs")
        self.assertEqual(self.saved_steps(), [len(self.events())])

    def test_an_image_that_is_rewritten_under_a_job(self):
        self.write_images("pets", {"ant": 0, "bee": 1}, 4)
        self.configure(RESNET, data={"train": "pets"}, run={"log_every": "1h"})
        job = self.start_endless()
        (self.folder / "pets/ant/001.png").write_bytes((self.folder / "pets/bee/001.png").read_bytes())
        self.assertIn("001.png was written to", self.finish_soon(job, 2).stderr)

    def test_a_touched_file_changes_nothing(self):
        job = self.start_endless("run.log_every=1h")
        os.utime(self.folder / "text.txt")
        self.wait_until(self.saved_steps, job)
        self.wait_until(lambda: len(self.events()) > self.saved_steps()[0] + 3, job)
        job.terminate()
        self.assertIn("only if the content is the same", self.finish(job).stdout)
        self.train("train.steps=100000000", f"run.stop_at={len(self.events())}", run="unbroken")
        self.assert_same_runs("run", "unbroken")

    def test_a_small_edit_of_a_large_file_is_noticed_and_a_copy_is_not(self):
        with open(self.folder / "ids.bin", "wb") as file:
            file.write(bytes([1, 0] * 100))
            file.truncate(70 << 20)
        self.configure({**TINY, "vocab": 4}, data={"train": "ids.bin"})
        self.train("run.stop_at=3")
        shutil.copy(self.folder / "ids.bin", self.folder / "copy.bin")
        self.train("run.stop_at=6", "data.train=copy.bin")
        times = (self.folder / "copy.bin").stat()
        with open(self.folder / "copy.bin", "r+b") as file:
            file.seek(40_010_000)
            file.write(bytes([2, 0] * 10))
        os.utime(self.folder / "copy.bin", ns=(times.st_atime_ns, times.st_mtime_ns))
        self.refused("test.yaml", "data.train=copy.bin", saying="data.train: the content differs")


class TokenCache(WithTokenizer):
    def setUp(self):
        super().setUp()
        self.configure(TINY, data={"tokenizer": "bpe"})
        self.cache = self.folder / "cache/tokens"

    def test_a_partly_zeroed_file_is_made_again(self):
        self.write("r.jsonl", "".join(f'{{"prompt": "q{i}", "response": "the"}}\n' for i in range(99)))
        for data in ("text.txt", "r.jsonl"):
            self.train(f"data.train={data}", run=f"{data}-sound")
            for path in self.cache.glob("*.npy"):
                content = path.read_bytes()
                path.write_bytes(
                    content[:200] + bytes(len(content) // 2) + content[200 + len(content) // 2 :]
                )
            self.assertIn("is made again", self.train(f"data.train={data}", run=f"{data}-again").stdout)
            self.assert_same_runs(f"{data}-again", f"{data}-sound")

    def test_a_signal_stops_tokenizing_and_a_dead_jobs_part_goes(self):
        self.write("long.txt", prose(100_000))
        (self.folder / "many").mkdir()
        for number in range(20_000):
            os.link(self.folder / "long.txt", self.folder / f"many/{number}.txt")
        for stop in ("terminate", "kill"):
            job = self.start(self.command(["test.yaml", "data.train=many"]))
            self.wait_until(lambda: any(path.stat().st_size for path in self.cache.glob(".*.part")), job)
            self.train("run.stop_at=1", run=stop)
            self.assertEqual(len(list(self.cache.glob(".*.part"))), 1, "that of a living job stays")
            getattr(job, stop)()
            job.wait(timeout=30)
            result = self.finish(job, 1 if stop == "terminate" else -9)
            self.assertEqual("stopped on request" in result.stderr, stop == "terminate")
        self.train()
        self.assertEqual(list(self.cache.glob(".*.part")), [])

    def test_the_least_recently_used_files_make_room(self):
        self.environment["MPDIST_CACHE_GB"] = "0.00005"
        entries = []
        for run, name in enumerate("abac"):
            if not (self.folder / name).exists():
                self.write(name, prose(2000, seed=name))
            before = set(self.cache.glob("*.npy"))
            self.train(f"data.train={name}", "train.steps=1", run=run)
            entries += set(self.cache.glob("*.npy")) - before
            (self.cache / "notes.txt").write_text("not mpdist's")
        self.assertEqual([path.exists() for path in entries], [True, False, True])
        self.assertTrue((self.cache / "notes.txt").exists())


class Meaning(WithData, WithTokenizer):
    def test_saved_class_names_decide(self):
        self.write_images("three", {"ant": 0, "bee": 1, "cat": 2}, 12)
        self.write_images("two", {"bee": 1, "cat": 2}, 12)
        self.write_images("new", {"cat": 2, "asp": 0}, 12)
        self.configure(RESNET, data={"train": "three"}, train={"steps": 80}, optimizer={"lr": 0.02})
        self.train(run="base")
        self.mpdist("export", "base", "exported")
        for model in ("base", "exported"):
            self.assertEqual(self.evaluate(model, "data.train=two", "data.valid=two")["accuracy"], 1)
        self.refused("eval", "test.yaml", "base", "data.train=new", saying="the model has no class 'asp'")
        for data, classes in (("two", ["ant", "bee", "cat"]), ("new", ["ant", "bee", "cat", "asp"])):
            self.configure({"from": "exported"}, data={"train": data}, train={"steps": 2})
            self.train(run=f"on-{data}")
            known_share = 1 if data == "two" else 0.5
            self.assertEqual(self.events("eval", f"on-{data}")[0]["accuracy"], known_share)
            self.mpdist("export", f"on-{data}", f"{data}-model")
            config = json.loads((self.folder / f"{data}-model/config.json").read_text())
            self.assertEqual(config["classes"], classes)

    def test_batch_norm_does_not_depend_on_the_ranks(self):
        self.write_images("three", {"ant": 0, "bee": 1, "cat": 2}, 20)
        self.configure(RESNET, data={"train": "three"}, comm={"reduce": "ordered"}, train={"steps": 4})
        for batch, group in ((8, 8), (51, 17)):
            text = self.train(f"train.batch={batch}", run=f"{batch}-alone").stdout
            self.assertIn(f"in micro-batches of {group}\n", text)
            self.train(f"train.batch={batch}", "run.stop_at=2", ranks=4, run=batch)
            self.train(f"train.batch={batch}", ranks=3, run=batch)
            self.assert_same_runs(str(batch), f"{batch}-alone")

    def test_a_model_refuses_another_tokenizer(self):
        self.configure(TINY, data={"tokenizer": "bpe"})
        self.train("run.stop_at=5")
        vocab = self.tokenizer["model"]["vocab"]
        self.tokenizer["model"]["vocab"] = {token: 257 - number for token, number in vocab.items()}
        other = f"data.tokenizer={self.write('other.json', json.dumps(self.tokenizer))}"
        self.refused("test.yaml", other, "run.resume=changed", saying="other.json is not that of")
        self.refused("eval", "test.yaml", other, saying="other.json is not that of")
        self.train("data.tokenizer=null", "model.vocab=261")
        self.train(run="unbroken")
        self.assert_same_runs("run", "unbroken")

    def test_the_tokenizer_of_an_attempt_without_a_checkpoint_is_replaced_whole(self):
        self.train("data.tokenizer=bpe", "run.stop_at=1")
        shutil.rmtree(self.checkpoint())
        (self.folder / "pair").mkdir()
        self.write("pair/vocab.json", json.dumps(self.tokenizer["model"]["vocab"] | {"<|endoftext|>": 258}))
        self.write("pair/merges.txt", "t h\n")
        self.train("data.tokenizer=pair")
        self.assertEqual(sorted(os.listdir(self.folder / "run/tokenizer")), ["merges.txt", "vocab.json"])

    def test_a_dated_template_keeps_the_runs_first_day(self):
        """These two time zones are never on the same day."""
        marks = ["start_header_id", "end_header_id", "eot_id"]
        self.tokenizer["added_tokens"] = [
            {"id": self.END + i, "content": f"<|{name}|>"} for i, name in enumerate(["end_of_text", *marks])
        ]
        self.write("bpe/tokenizer.json", json.dumps(self.tokenizer))
        template = (
            "Today Date: {{ strftime_now('%d %b %Y') }}{% for m in messages %}"
            "<|start_header_id|>{{ m.role }}<|end_header_id|>{{ m.content }}<|eot_id|>{% endfor %}"
        )
        self.write("bpe/tokenizer_config.json", json.dumps({"chat_template": template}))
        self.write_records("r.jsonl", [(f"q{i}", "the") for i in range(40)])
        self.configure(
            {**TINY, "context": 256}, data={"train": "r.jsonl", "tokenizer": "bpe"}, train={"steps": 4}
        )
        self.environment["TZ"] = "WEST+12"
        self.train("run.stop_at=2")
        saved = json.loads((self.checkpoint() / "manifest.json").read_text())["state"]["config"].get(
            "data.date"
        )
        self.environment["TZ"] = "EAST-14"
        shutil.rmtree(self.folder / "cache")
        self.assertIn(
            time.strftime("Today Date: %d %b %Y", time.strptime(saved, "%Y-%m-%d")), self.train().stdout
        )
        self.train(f"data.date={saved}", run="unbroken")
        self.assert_same_runs("run", "unbroken")
        self.train(run="today")
        self.assertNotEqual(self.column("loss", "today"), self.column("loss"))


if __name__ == "__main__":
    main()
