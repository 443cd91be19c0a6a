"""Published chat templates and models against transformers. It prints the figures of docs/chats.md."""

import importlib.util
import json
from pathlib import Path

import chats
import pyarrow as pa
import torch
import transformers
from pyarrow import parquet
from support import Case

BASE, INSTRUCT = "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPITALS = {"France": "Paris", "Italy": "Rome", "Spain": "Madrid", "Peru": "Lima", "Egypt": "Cairo"}
CAPITALS |= {"Norway": "Oslo", "Cuba": "Havana", "Greece": "Athens", "Kenya": "Nairobi", "Chile": "Santiago"}
QUESTIONS = ("What is the capital of {}?", "Name the capital of {}.", "Which city is the capital of {}?")


class Chats(Case):
    def test_the_templates_of_trl(self):
        trl = importlib.util.find_spec("trl")
        if not trl:
            self.skipTest("trl is not installed; pip install --no-deps trl is enough")
        trained, whole, usable, rendered_in_all, refused_in_all = chats.train_tokenizer(), 0, 0, 0, 0
        for path in sorted(Path(trl.origin).parent.glob("chat_templates/*.jinja")):
            tokenizer = chats.make_tokenizer(trained, path.read_text())
            tokenizer.save_pretrained(self.folder / path.stem)
            rendered, refused, wrong = chats.compare(tokenizer, self.folder / path.stem)
            with self.subTest(path.name):
                self.assertEqual(wrong, {})
            for name, reason in refused.items():
                print(f"{path.name}, {name}: {reason}")
            usable += bool(rendered)
            whole += bool(rendered) and not refused and not wrong
            rendered_in_all += len(rendered)
            refused_in_all += len(refused)
        print(f"{whole} of {usable} templates refuse nothing; {refused_in_all} of {rendered_in_all} refused")
        self.assertGreater(usable, 0)
        self.assertGreaterEqual(whole, 0.95 * usable)

    def write_capitals(self):
        messages = [
            [chats.user(question.format(country)), chats.reply(f"It is {city}.")]
            for question in QUESTIONS
            for country, city in CAPITALS.items()
        ]
        parquet.write_table(pa.table({"messages": messages}), self.folder / "chats.parquet")
        (self.folder / "test.yaml").write_text(json.dumps({"data": {"train": "chats.parquet"}}))

    def test_one_command_from_an_empty_cache(self):
        self.write_capitals()
        self.environment |= {"HF_HUB_OFFLINE": "0", "HF_HUB_CACHE": str(self.folder / "hub")}
        self.train(f"model.from={INSTRUCT}", "train.steps=6", "train.batch=4")
        before, after = (event["loss"] for event in self.events("eval"))
        print(f"{INSTRUCT}: validation loss {before:.4f} to {after:.4f}")
        self.assertLess(after, before / 2)

    def test_a_base_model_learns_to_answer_and_to_stop(self):
        self.write_capitals()
        self.environment["HF_HUB_OFFLINE"] = "0"
        self.train(f"model.from={BASE}", "train.steps=40", "train.batch=4")
        self.mpdist("export", "run", "tuned")
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder / "tuned")
        model = transformers.AutoModelForCausalLM.from_pretrained(self.folder / "tuned", dtype=torch.float32)
        asked = tokenizer.apply_chat_template(
            [chats.user(QUESTIONS[0].format("Japan"))],
            add_generation_prompt=True,
            return_dict=True,
            return_tensors="pt",
        )
        made = model.generate(**asked, max_new_tokens=40, do_sample=False)
        self.assertEqual(tokenizer.decode(made[0, asked["input_ids"].shape[1] :]), "It is Tokyo.<|im_end|>")
