"""mpdist preview shows what will be learned."""

import json

from support import GPT2, MLP, RESNET, Case, files_in, main, write_npy
from test_images import png


class Preview(Case):
    def preview(self, *words, ranks=1):
        return self.json("preview", "test.yaml", "data.valid_fraction=0", *words, ranks=ranks)

    def write_lines(self, records):
        (self.folder / "data.jsonl").write_text("".join(json.dumps(own) + "\n" for own in records))

    def test_records_show_their_targets_and_what_is_lost(self):
        pairs = [("1+1=", "2"), ("x" * 30, "lost"), ("\x1b[2J", "a\nb"), ("cut ", "y" * 30)]
        self.write_lines({"prompt": prompt, "response": response} for prompt, response in pairs)
        self.configure(data={"train": "data.jsonl", "template": "none"})
        found = self.preview("--samples", "9", ranks=2)
        self.assertEqual((found["cut"], found["left_out"], len(found["samples"])), (2, 1, 3))
        first, _, last = found["samples"]
        self.assertEqual((first["ids"], first["targets"]), ([*b"1+1=2", 0], [0, 0, 0, 0, 1, 1]))
        self.assertEqual((last["ids"], last["targets"]), ([*b"cut ", *b"y" * 13], [0] * 4 + [1] * 13))
        shown = self.mpdist("preview", "test.yaml", "--samples=2")
        self.assertIn("6 tokens, with 2 targets in [[ ]]:\n1+1=[[2<0>]]\n", shown.stdout)
        self.assertIn("\\x1b[2J[[a\nb<0>]]\n", shown.stdout)
        self.assertEqual(shown.text.count("1+1="), 1)
        self.assertNotIn("Sample 3", shown.stdout)
        self.assertFalse((self.folder / "run").exists())

    def test_a_conversation_that_is_cut_in_a_question_shows_its_last_token(self):
        turns = [("user", "q"), ("assistant", "a"), ("user", "x" * 30), ("assistant", "b")]
        self.write_lines([{"messages": [{"role": role, "content": text} for role, text in turns]}])
        self.configure(data={"train": "data.jsonl", "template": "none"})
        sample = self.preview()["samples"][0]
        self.assertEqual((len(sample["ids"]), sample["ids"][-1], sample["targets"][-1]), (17, ord("x"), 0))

    def test_a_chat_shows_its_format_with_the_tokens_that_it_adds(self):
        turns = [("user", "q"), ("assistant", "a")]
        self.write_lines([{"messages": [{"role": role, "content": text} for role, text in turns]}])
        self.configure({**GPT2, "context": 64}, data={"train": "data.jsonl", "template": "chatml"})
        self.assertIn(
            "<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n[[a<|im_end|>]]",
            self.preview()["samples"][0]["text"],
        )

    def test_a_stream_shows_its_windows_and_boundaries(self):
        self.write_lines({"text": text} for text in ("ab", "cdéé", "ghijk"))
        self.configure({**GPT2, "context": 3}, data={"train": "data.jsonl"})
        samples = self.preview()["samples"]
        self.assertEqual([own["ids"] for own in samples[:2]], [[*b"ab\0c"], [*"cdé".encode()]])
        self.assertEqual([own["text"] for own in samples], ["a[[b<0>c]]", "c[[dé]]", "?[[é<0>]]"])
        first = self.preview("data.separate_documents=true")["samples"][0]
        self.assertEqual((first["ids"], first["targets"]), ([*b"ab\0c"], [0, 1, 1, 0]))

    def test_null_documents_are_counted_also_from_the_cache(self):
        self.write_lines({"text": text} for text in ("a" * 20, None, "b" * 20))
        self.configure(data={"train": "data.jsonl"})
        self.assertEqual([self.preview()["left_out"] for _ in range(2)], [1, 1])
        self.assertIn("null or missing text, the first at", self.mpdist("preview", "test.yaml").stderr)

    def test_a_runs_folder_stays_as_it_is(self):
        self.train("run.stop_at=2")
        before = files_in(self.folder / "run")
        self.assertEqual(self.preview()["samples"][0]["ids"], [*(self.folder / "text.txt").read_bytes()[:17]])
        self.assertEqual(files_in(self.folder / "run"), before)

    def test_arrays_show_their_values(self):
        write_npy(self.folder / "x.npy", "f", (4, 5), range(20))
        write_npy(self.folder / "y.npy", "f", (4, 3), [i / 2 for i in range(12)])
        self.configure(MLP, data={"train": "x.npy", "train_targets": "y.npy"})
        second = self.preview()["samples"][1]
        self.assertEqual((second["values"], second["targets"]), ([5, 6, 7, 8, 9], [1.5, 2, 2.5]))
        self.assertIn("values: 5 6 7 8 9\ntargets: 1.5 2 2.5\n", self.mpdist("preview", "test.yaml").stdout)

    def test_a_table_shows_its_cells_by_column(self):
        (self.folder / "t.csv").write_text("age,town,kind\n" + "30,Oslo,a\n50,Rome,b\n" * 4 + "70,Oslo,\n")
        self.configure({"type": "mlp"}, data={"train": "t.csv", "target": "kind"})
        found = self.preview()
        self.assertEqual([found["left_out"], self.preview()["left_out"]], [1, 1])
        self.assertEqual([column["name"] for column in found["table"]["inputs"]], ["age", "town"])
        self.assertEqual((found["samples"][1]["values"], found["samples"][1]["label"]), ([1, 0, 1], "b"))
        self.assertIn("  age: 1\n  town: Rome\nlabel: b\n", self.mpdist("preview", "test.yaml").stdout)

    def test_images_come_in_the_order_of_their_files(self):
        names = ["cat/1.png", "cat/2.png", "dog/1.png", "dog/2.png"]
        for name in names:
            (self.folder / "set" / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / "set" / name).write_bytes(png([[0] * 12] * 10))
        (self.folder / "set/cat/notes.txt").write_text("no image")
        self.configure(RESNET, data={"train": "set"})
        self.assertEqual(self.preview()["left_out"], 1)
        self.assertEqual(
            self.preview()["samples"],
            [
                {
                    "file": str(self.folder / "set" / name),
                    "height": 8,
                    "width": 8,
                    "channels": 1,
                    "label": name[:3],
                }
                for name in names[:3]
            ],
        )
        self.assertIn("image: 8 x 8 x 1\nlabel: dog\n", self.mpdist("preview", "test.yaml").stdout)


if __name__ == "__main__":
    main()
