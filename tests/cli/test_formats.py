"""A release's half-done runs go on with the same samples, dropout and losses. See tests/make-format."""

import json
import shutil

from support import ROOT, Case, main

FORMATS = sorted((ROOT / "tests/formats").glob("*/families"))


class Formats(Case):
    def setUp(self):
        super().setUp()
        self.environment["TZ"] = "UTC"

    def assert_as_expected(self, case):
        expected = [
            json.loads(line) for line in (self.folder / case / "expected.jsonl").read_text().splitlines()
        ]
        for kind, fields in (("step", ["step", "lr", "samples", "skipped"]), ("eval", ["step", "count"])):
            wanted = [event for event in expected if event["event"] == kind]
            self.assertGreater(len(wanted), 1)
            for own, other in zip(self.events(kind, f"{case}/run"), wanted, strict=True):
                self.assertEqual([own[field] for field in fields], [other[field] for field in fields])
                self.assertAlmostEqual(own["loss"], other["loss"], delta=2e-5)

    def test_every_family_goes_on_also_on_other_ranks_and_after_saving_again(self):
        self.assertTrue(FORMATS)
        for source in FORMATS:
            shutil.copytree(source, self.folder / source.parent.name)
            cases = [
                f"{source.parent.name}/{path.parent.name}" for path in sorted(source.glob("*/test.yaml"))
            ]
            families = {case.split("/")[1].split("-")[0] for case in cases}
            self.assertGreaterEqual(families, {"gpt2", "llama", "encoder", "mlp", "resnet", "lstm", "dcgan"})
            for case in cases:
                with self.subTest(case):
                    words = [f"{case}/test.yaml", f"run.dir={case}/run"]
                    self.mpdist(*words, "run.stop_at=6")
                    self.mpdist(*words, ranks=2 if "resnet" in case else 1)
                    self.assert_as_expected(case)
                    loss = self.events("eval", f"{case}/run")[-1]["loss"]
                    if "dcgan" not in case:  # whose loss depends on the micro-batch
                        self.assertAlmostEqual(self.json("eval", *words)["loss"], loss, delta=2e-5)

    def test_other_data_ends_the_rules_of_format_1(self):
        shutil.copytree(FORMATS[0], self.folder / "old")
        with open(self.folder / "old/data/records.jsonl", "a") as file:
            file.write('{"prompt": "q", "response": "new"}\n')
        result = self.mpdist("old/llama-records/test.yaml", "run.from=old/llama-records/run", "run.dir=run")
        self.assertIn("6 of 31 records in data.train are left out", result.stderr)
        self.assertEqual(sum(self.column("samples")), round(40 / 27 * 23))

    def test_rows_that_are_added_to_a_run_of_format_1_leave_its_hold_out_in_place(self):
        """Counted from the end: the 18 new rows give their share, and then comes the old hold-out."""
        shutil.copytree(FORMATS[0], self.folder / "old")
        case = self.folder / "old/mlp-arrays"
        manifest = next(case.glob("run/checkpoints/*/manifest.json"))
        self.assertEqual(json.loads(manifest.read_text())["state"]["data"]["held_out"], 3)
        for name in "xy":
            shutil.copy(self.folder / f"old/data/{name}0.npy", self.folder / f"old/data/{name}2.npy")
        self.mpdist(case / "test.yaml", f"run.dir={case}/run", "run.resume=changed", "eval.samples=all")
        state = json.loads((self.checkpoint(case / "run") / "manifest.json").read_text())["state"]["data"]
        lengths = [int(length) for length in state["held_out"]["lengths"].split()]
        self.assertEqual((state["units"], sum(lengths), lengths[-1]), (54, 18 + 3, 3))

    def test_fine_tuning_a_model_of_format_1_takes_todays_rules(self):
        shutil.copytree(FORMATS[0], self.folder / "old")
        case = "old/gpt2-valid-inside"
        text = self.mpdist(f"{case}/test.yaml", f"model.from={case}/run", "run.dir=run").stdout
        self.assertIn("left out of training: 1 file", text)


if __name__ == "__main__":
    main()
