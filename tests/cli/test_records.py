"""Records in every format and form give the samples of plain JSON Lines, and no key for them is ignored."""

import bz2
import csv
import gzip
import io
import json
import lzma

import columnar
from support import GPT2, MLP, Case, main, read_npy

PAIRS = [(f'What is {i}, "é"?', f"It is\n{i}." if i % 3 else f"{i}; no more") for i in range(24)]
NAMED = "data.prompt={q}", "data.response={a}"


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def columns_of(records):
    return {name: [record[name] for record in records] for name in records[0]}


def sheet(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def pairs(prompt, response, **more):
    return [{prompt: question, response: answer, **more} for question, answer in PAIRS]


def chats(column, role, content, speakers):
    return [
        {column: [{role: speaker, content: text} for speaker, text in zip(speakers, pair, strict=True)]}
        for pair in PAIRS
    ]


class Records(Case):
    def setUp(self):
        super().setUp()
        self.configure({**GPT2, "layers": 1, "context": 160}, train={"steps": 2, "batch": 12})
        self.runs = 0

    def write(self, name, content):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_bytes(content if isinstance(content, bytes) else lines(content))
        return name

    def learn(self, path, *settings):
        """The losses of a run, which pass over all of its records; and what it printed."""
        self.runs += 1
        run = f"run{self.runs}"
        text = self.train(f"data.train={path}", "data.valid_fraction=0", *settings, run=run).text
        return self.column("loss", run), text

    def clean(self, *settings):
        return self.learn(self.write("clean.jsonl", pairs("prompt", "response")), *settings)[0]

    def assert_refused(self, path, *settings, saying):
        self.refused("test.yaml", f"data.train={path}", *settings, saying=saying)

    def test_every_format_and_name(self):
        records, rows, clean = pairs("q", "a"), [("q", "a"), *PAIRS], self.clean()
        files = {
            "c.csv": sheet(rows).encode(),
            "c.tsv": sheet(rows, delimiter="\t").encode(),
            "c.json": json.dumps(records, indent=1).encode(),
            "c.jsonl.txt": records,
            "c.jsonlines": records,
            "c.gz": gzip.compress(lines(records)),
            "c.csv.xz": lzma.compress(sheet(rows).encode()),
            "c.jsonl.bz2": bz2.compress(lines(records)),
            "c.parquet": columnar.parquet(columns_of(records), compress=True),
            "c.arrow": columnar.arrow(columns_of(records)),
        }
        for name, content in files.items():
            with self.subTest(name):
                self.assertEqual(self.learn(self.write(name, content), *NAMED)[0], clean)

    def test_a_sheet_however_it_was_saved(self):
        rows, clean = [("prompt", "response"), *PAIRS], self.clean()
        quoted = [[f'"{cell.replace(chr(34), 2 * chr(34))}"' for cell in row] for row in rows]
        forms = {
            "mark": sheet(rows).encode("utf-8-sig"),
            "Unicode text": sheet(rows, delimiter="\t").encode("utf-16"),
            "semicolons": sheet(rows, delimiter=";").encode(),
            "letter case": sheet([("Prompt ", "RESPONSE"), *PAIRS]).encode(),
            "empty rows": sheet([(), *rows[:5], ("", ""), (), *rows[5:], ("", "")]).encode(),
            "title": sheet([("Questions of May", ""), ("", ""), *rows]).encode(),
            "padding": "".join(", ".join(row) + "\n" for row in quoted).encode(),
        }
        for name, content in forms.items():
            with self.subTest(name):
                self.assertEqual(self.learn(self.write("a.csv", content))[0], clean)
        self.write("a.csv", sheet(rows).encode("cp1252"))
        self.assert_refused("a.csv", saying='a.csv:2: not UTF-8; save it as "CSV UTF-8"')

    def test_a_space_that_starts_a_response_stays(self):
        rows = [(f"Say {i}", f" {i}") for i in range(24)]
        self.write("a.csv", sheet([("prompt", "completion"), *rows]).encode())
        self.assertIn("Say 0[[ 0", self.learn("a.csv")[1])

    def test_known_forms_say_their_columns(self):
        clean = self.clean("data.template=chatml")
        messages = chats("messages", "role", "content", ("user", "assistant"))
        forms = [
            (pairs("prompt", "completion"), "the prompt is {prompt} and the response {completion}"),
            (
                pairs("instruction", "output", input="", text="### Instruction: all of it"),
                'the prompt is {instruction} and the response {output}, with "input"',
            ),
            (chats("conversations", "from", "value", ("human", "gpt")), 'conversation is in "conversations"'),
            (messages, 'conversation is in "messages"'),
        ]
        for records, saying in forms:
            with self.subTest(saying):
                losses, text = self.learn(self.write("a.jsonl", records), "data.template=chatml")
                self.assertEqual(losses, clean)
                self.assertIn(saying, text)
        self.write("a.parquet", columnar.parquet(columns_of(messages)))
        self.assertEqual(self.learn("a.parquet")[0], clean)

    def test_alpaca_learns_the_output_and_not_the_text(self):
        record = {"instruction": "Add.", "input": "1 2", "output": "3", "text": "all of it"}
        self.assertIn("Add.\n\n1 2[[3", self.learn(self.write("a.jsonl", [record] * 24))[1])

    def test_nested_places(self):
        records = [{"pair": {"en": question}, "answers": ["no", answer]} for question, answer in PAIRS]
        self.write("a.jsonl", records)
        losses, _ = self.learn("a.jsonl", "data.prompt={pair.en}", "data.response={answers[1]}")
        self.assertEqual(losses, self.clean())
        self.assert_refused(
            "a.jsonl", "data.text={pair}", saying=r"a.jsonl:1: .*a part of it, as \{pair.en\}"
        )
        self.assert_refused("a.jsonl", "data.text={pair.de}", saying='a.jsonl:1: the record has no "pair.de"')

    def test_a_text_from_any_columns(self):
        self.write("a.parquet", columnar.parquet(columns_of(pairs("q", "a"))))
        self.write("b.jsonl", [{"text": f"{question} {{{answer}}}"} for question, answer in PAIRS])
        own, text = self.learn("a.parquet", "data.text={q} {{{a}}}", "model.context=16")
        self.assertEqual(own, self.learn("b.jsonl", "model.context=16")[0])
        self.assertIn("the text is {q} {{{a}}}", text)
        self.assert_refused("a.parquet", saying=r'row 1: the record has no "text" \(its fields: q, a\)')

    def test_a_data_sets_other_files_are_left_out(self):
        self.write("set/train.jsonl", pairs("q", "a"))
        for name in ("README.md", "LICENSE", "dataset_info.json"):
            self.write(f"set/{name}", b'{"about": "this set"}')
        losses, text = self.learn("set", *NAMED)
        self.assertEqual(losses, self.clean())
        self.assertIn("left out 3 files beside the data", text)
        self.write("set/notes.txt", b"plain words")
        self.assert_refused("set", *NAMED, saying="data.prompt is set, but .*notes.txt holds plain text")
        self.write("set/train.jsonl", pairs("prompt", "response"))
        self.assert_refused("set", saying="train.jsonl holds dialogs, but .*notes.txt holds text")

    def test_a_columns_name_without_braces_is_refused(self):
        self.write("a.jsonl", pairs("q", "a"))
        self.assert_refused("a.jsonl", "data.prompt=Q", NAMED[1], saying=r'data.prompt .*write "\{Q\}"')
        self.assert_refused("a.jsonl", NAMED[0], "data.response=answer", saying="data.response has no place")
        self.assertIn("Go on.[[", self.learn("a.jsonl", "data.prompt=Go on.", NAMED[1])[1])

    def test_a_test_split_beside_the_training_split_is_not_trained_on(self):
        records, other, clean = pairs("prompt", "response"), [{"prompt": "x", "response": "y"}], self.clean()
        for folder in ("test", "test/saved"):  # their own names do not count
            (self.folder / folder).mkdir()
        layouts = {
            "test/hub": ["train-0-of-1.jsonl", "test-0-of-1.jsonl", "validation.jsonl"],
            "test/saved": ["train/data.jsonl", "test/data.jsonl", "dev/data.jsonl"],
        }
        for folder, (train, *others) in layouts.items():
            self.write(f"{folder}/{train}", records)
            for name in others:
                self.write(f"{folder}/{name}", other)
            losses, text = self.learn(folder)
            self.assertEqual(losses, clean)
            self.assertIn("left out 2 files of other splits", text)
        self.assertIn("25 records", self.learn("[test/saved/train, test/saved/test]")[1])

    def test_a_few_nulls_are_left_out_and_many_refused(self):
        records, null = pairs("prompt", "response"), {"prompt": "Why?", "response": None}
        with_null, clean = [*records[:6], null, *records[6:]], self.clean()
        self.write("a.jsonl", with_null)
        self.write("a.parquet", columnar.parquet(columns_of(with_null)))
        for path, place in [("a.jsonl", ":7"), ("a.jsonl", ":7"), ("a.parquet", ", row 7")]:  # once cached
            losses, text = self.learn(path)
            self.assertEqual(losses, clean)
            self.assertRegex(text, f"left out 1 record with a null .*{path}{place}")
        self.write("a.jsonl", records + [null] * 6)
        self.assert_refused("a.jsonl", saying="6 of 30 records have a null .*a.jsonl:25; that is too many")

    def test_no_key_is_ignored(self):
        keys = ["text={a}", "prompt={a}", "response={a}", "system=Be brief", "messages=a", "too_long=drop"]
        keys += ["template=chatml", "target=a"]
        for key in keys:
            with self.subTest(key):
                self.assert_refused("text.txt", f"data.{key}", saying=f"data.{key.split('=')[0]} ")
        self.write("texts.jsonl", [{"text": "words"}])
        self.assert_refused("texts.jsonl", "data.system=Be brief", saying="data.system is set, but")
        self.assert_refused("texts.jsonl", "data.text={text}", *NAMED, saying="are both set")
        self.assert_refused("texts.jsonl", "data.messages=a", *NAMED, saying="are both set")
        for model in (GPT2, MLP):
            self.configure(model)
            self.assert_refused("synthetic", *NAMED, saying="data.prompt applies only to")

    def test_predict_ignores_no_option(self):
        self.clean()
        self.write("texts.jsonl", [{"text": "words"}])
        self.refused("predict", "run1", "text.txt", "--prompt", "{q}", saying="--prompt .*holds plain text")
        self.refused(
            "predict", "run1", "texts.jsonl", "--template", "chatml", saying="--template .*as a text"
        )
        self.configure(MLP)
        self.train()
        self.refused("predict", "run", "text.txt", "--prompt", "{q}", saying="only to a language model")

    def test_tokenize_takes_texts(self):
        self.learn("text.txt")
        self.mpdist("export", "run1", "model")

        def tokenize(*words):
            return "tokenize", "model", *words, "-o", "out.npy", "--force", "--no-separator"

        self.write("a.jsonl", [{"instruction": "Add.", "output": "3", "text": "whole"}])
        self.assertIn("the text is {text}", self.mpdist(*tokenize("a.jsonl")).text)
        self.assertEqual(bytes(read_npy(self.folder / "out.npy")), b"whole")
        for split in ("train", "test"):
            self.write(f"set/{split}.jsonl", [{"text": split}])
        self.assertIn("left out 1 file of other splits", self.mpdist(*tokenize("set")).text)
        self.assertEqual(bytes(read_npy(self.folder / "out.npy")), b"train")
        self.mpdist(*tokenize("set/train.jsonl", "set/test.jsonl"))
        self.assertEqual(bytes(read_npy(self.folder / "out.npy")), b"traintest")
        self.write("a.csv", b"prompt,response\nAdd.,3\n")
        self.mpdist(*tokenize("a.csv", "--text", "{prompt} {response}"))
        self.assertEqual(bytes(read_npy(self.folder / "out.npy")), b"Add. 3")
        self.refused(*tokenize("a.csv"), saying="its fields: prompt, response.*--text")
        self.refused(*tokenize("a.csv", "--text", "prompt"), saying="--text has no place")
        self.refused(*tokenize("text.txt", "--text", "{q}"), saying="--text is set, but .*plain text")
        self.refused(*tokenize("text.txt", "--prompt", "{q}"), saying="unknown option --prompt")


if __name__ == "__main__":
    main()
