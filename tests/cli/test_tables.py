"""A table trains an MLP, which keeps its classes and its standardisation."""

import json
import random
import statistics
import unicodedata

import columnar
from support import Case, main

NAMES = ("age", "income", "town", "kind")
TOWNS = {"Köln": 0, "Oslo": 3000, "Pune": -3000}


def people(count, seed=0):
    """`kind` follows from the income and the town, and is never near the border."""
    draw, rows = random.Random(seed), []
    while len(rows) < count:
        age, income, town = draw.randrange(18, 80), draw.randrange(4000, 40000) / 4, draw.choice(list(TOWNS))
        margin = income + TOWNS[town] - 5500
        if abs(margin) > 500:
            rows.append((age, income, town, "rich" if margin > 0 else "poor"))
    return rows


def sheet(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def columns_of(rows):
    return {name: [row[i] for row in rows] for i, name in enumerate(NAMES)}


class Tables(Case):
    def setUp(self):
        super().setUp()
        self.rows = people(200)
        self.write("train.csv", sheet([NAMES, *self.rows]))
        self.configure(
            {"type": "mlp"},
            data={"train": "train.csv", "target": "kind"},
            train={"steps": 100, "batch": 32},
            precision={"dtype": "fp32", "init_scale": 65536},
            eval={"samples": 1000},
        )

    def write(self, name, content):
        (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    def predict(self, model, path, ranks=1):
        return [
            json.loads(line) for line in self.mpdist("predict", model, path, ranks=ranks).stdout.splitlines()
        ]

    def saved_table(self):
        manifest = json.loads((self.checkpoint() / "manifest.json").read_text())
        return manifest["state"]["data"]["table"]

    def test_a_classifier_answers_for_another_table(self):
        text = self.train().text
        self.assertIn("the inputs are 3 columns: age, income, town (3 labels)", text)
        self.assertIn('"kind" has 2 classes, learned by cross-entropy: poor, rich', text)
        self.mpdist("export", "run", "model")
        (self.folder / "train.csv").unlink()
        # Its own means, order of columns and set of classes are others than those of the training table.
        rich = [row for row in people(60, seed=1) if row[3] == "rich"]
        self.write("new.csv", sheet([("note", *NAMES[::-1]), *(("x", *row[::-1]) for row in rich)]))
        self.write("bare.csv", sheet(row[:3] for row in [NAMES, *rich]))
        for model in ("run", "model"):
            self.assertEqual(
                [answer["label"] for answer in self.predict(model, "bare.csv")], ["rich"] * len(rich)
            )
            self.assertEqual(self.json("eval", model, "data.valid=new.csv")["accuracy"], 1)
        own, shared = (self.predict("model", "new.csv", ranks) for ranks in (1, 2))
        self.assertEqual([answer["input"] for answer in own], [f"new.csv[{i}]" for i in range(len(rich))])
        self.assertEqual(own, shared)

    def test_a_regression_answers_in_the_targets_units(self):
        def prices(rows):
            return [(age, town, 1e6 + 500 * age + TOWNS[town]) for age, _, town, _ in rows]

        self.write("train.csv", sheet([("age", "town", "price"), *prices(self.rows)]))
        self.assertIn('"price" is a number', self.train("data.target=price", "train.steps=200").text)
        self.mpdist("export", "run", "model")
        old = [row for row in prices(people(60, seed=1)) if row[0] > 55]
        self.write("new.csv", sheet([("age", "town", "price"), *old]))
        answers = self.predict("model", "new.csv")
        errors = [answer["values"][0] - row[2] for answer, row in zip(answers, old, strict=True)]
        deviation = self.saved_table()["target"]["deviation"]
        self.assertLess(max(map(abs, errors)), 0.15 * deviation)
        loss = statistics.fmean((error / deviation) ** 2 for error in errors)
        self.assertAlmostEqual(self.json("eval", "model", "data.valid=new.csv")["loss"] / loss, 1, delta=0.01)

    def test_standardisation_comes_from_the_training_rows_alone(self):
        self.train("train.steps=1", "data.valid_fraction=0.25", "data.hold_out=end")
        incomes = [row[1] for row in self.rows[:150]]
        _, income, town = self.saved_table()["inputs"]
        self.assertAlmostEqual(income["mean"], statistics.fmean(incomes))
        self.assertAlmostEqual(income["deviation"], statistics.pstdev(incomes))
        self.assertEqual(town["labels"], sorted(TOWNS))

    def test_a_run_resumes_exactly(self):
        self.train("train.steps=6", run="unbroken")
        self.train("train.steps=6", "run.stop_at=3")
        self.train("train.steps=6")
        self.assertTrue(self.tensors() == self.tensors("unbroken"))

    def test_any_format_and_however_it_was_saved(self):
        rows, plain = [NAMES, *self.rows], sheet([NAMES, *self.rows])
        grouped = [(age, f"{income:,.2f}", *rest) for age, income, *rest in self.rows]
        kinds = [["poor", "rich"].index(row[3]) for row in self.rows]
        files = {
            "a.parquet": columnar.parquet(columns_of(self.rows) | {"__index_level_0__": list(range(200))}),
            "class-label.arrow": columnar.arrow(
                columns_of(self.rows) | {"kind": kinds}, {"kind": ["poor", "rich"]}
            ),
            "a.jsonl": "".join(json.dumps(dict(zip(NAMES, row, strict=True))) + "\n" for row in self.rows),
            "mark.csv": plain.encode("utf-8-sig"),
            "wide.tsv": sheet(rows, "\t").encode("utf-16"),
            "commas.csv": sheet(rows, ";").replace(".", ","),
            "thousands.csv": sheet([NAMES, *grouped], ";").translate(str.maketrans(".,", ",.")),
            "case.csv": plain.replace("kind", "Kind")[:2000] + plain[2000:].upper(),
            "accents.csv": plain[:2000] + unicodedata.normalize("NFD", plain[2000:]),
            "gaps.csv": "\n" + plain.replace("\n", "\r\n,,,\r\n\r\n", 9),
            "title.csv": "Customers,,,\nas of May,,,\n,,,\n" + plain,
            "pandas.csv": sheet((i - 1 if i else "", *row) for i, row in enumerate(rows)),
        }
        self.train("train.steps=2")
        for name, content in files.items():
            with self.subTest(name):
                self.train("train.steps=2", f"data.train={self.write(name, content)}", run=f"{name}.run")
                self.assertTrue(self.tensors(f"{name}.run") == self.tensors())

    def test_identifiers_and_ignored_columns_are_no_inputs(self):
        self.train("train.steps=2")
        rows = [(1000 + i, i % 7, *row) for i, row in enumerate(self.rows)]
        for name in ("Customer ID", "PassengerId", "id"):
            self.write("a.csv", sheet([(name, "Note [1]", *NAMES), *rows]))
            text = self.train("train.steps=2", "data.train=a.csv", "data.ignore=note [1]", run=name).text
            self.assertIn(f'"{name}" is left out: it holds identifiers', text)
            self.assertTrue(self.tensors(name) == self.tensors())
        self.write("a.csv", sheet([("paid", "note", *NAMES), *rows]))
        self.assertIn(
            "4 columns: paid, age", self.train("data.train=a.csv", "data.ignore=no*", run="paid").text
        )
        self.refused(
            "test.yaml", "run.dir=other", "data.ignore=nothing", saying='"nothing" matches no column'
        )
        self.refused("test.yaml", "data.ignore=age", saying="data.ignore")

    def test_a_number_in_brackets_is_negative(self):
        self.write("train.csv", sheet([("sum", "kind"), *[("($1.50)", "a"), ("$0.50", "b")] * 9]))
        self.train("train.steps=1", "data.valid_fraction=0")
        self.assertEqual(self.saved_table()["inputs"][0]["mean"], -0.5)

    def test_an_input_far_from_the_training_rows_is_reported(self):
        self.train("train.steps=1")
        self.write("a.csv", sheet([NAMES, self.rows[0], (30, 500000, "Oslo", "rich")]))
        self.assertRegex(
            self.mpdist("predict", "run", "a.csv").stderr, '1 cell over 10 dev.*"income" at a.csv:3'
        )

    def test_gaps_are_counted(self):
        self.write("train.csv", sheet([NAMES, *self.rows, (30, "NA", "Oslo", "rich"), (30, 1, "Oslo", "")]))
        text = self.train("train.steps=1").text
        self.assertRegex(text, r'1 cell without a value .*"income" at \S*train.csv:202')
        self.assertRegex(text, r"left out 1 row without a target, first \S*train.csv:203")

    def test_what_is_unclear_is_refused_with_its_place(self):
        files = {
            'a.csv:202: the column "income" holds "#DIV/0!"': sheet(
                [NAMES, *self.rows, (1, "#DIV/0!", "Oslo", "poor")]
            ),
            "a.csv:202: a row of 5 cells in a table of 4": sheet(
                [NAMES, *self.rows, (1, "2,5", "Oslo", "poor")]
            ),
            'a.csv:2: .*"1.234", which is ambiguous': "size;kind\n1.234;a\n2.345;b\n",
            r'no column "kind" for data.target \(its columns: size, sort\)': "size,sort\n1,a\n2,b\n",
            "only one class": "size,kind\n1,a\n2,a\n",
            "has no rows": "size,kind\n",
        }
        for message, content in files.items():
            with self.subTest(message):
                self.refused("test.yaml", f"data.train={self.write('a.csv', content)}", saying=message)
        self.refused("test.yaml", "model.sizes=[3, 8, 2]", saying="the table gives 5 and 2")
        self.refused("test.yaml", "model.sizes=[5, 2]", "data.target=null", saying="set data.target to the")

    def test_another_table_must_fit_the_model(self):
        self.train("train.steps=1")
        self.write("a.csv", "age,town\n30,Oslo\n")
        self.refused("predict", "run", "a.csv", saying='no column "income", which is the model\'s input')
        self.write("a.csv", sheet([NAMES, (30, 1, "Lima", "broke")]))
        self.assertIn(
            'without a value or a known label, first "town"', self.mpdist("predict", "run", "a.csv").stderr
        )
        self.refused("eval", "run", "data.valid=a.csv", saying="none of the model's classes: poor, rich")


if __name__ == "__main__":
    main()
