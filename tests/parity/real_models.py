"""The published GPT-2 and SmolLM2 against transformers. It prints the figures of docs/fine-tuning.md."""

import json
from itertools import islice

import huggingface_hub
import torch
import transformers
from support import DATA, Case, read_npy
from torch.nn import functional

GPT2, SMOLLM2 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT, BATCH, STEPS, VALID = 128, 4, 20, 16
IGNORED = -100


def load(name):
    folder = (
        name
        if name.startswith("/")
        else huggingface_hub.snapshot_download(
            name, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns=["*/*"]
        )
    )
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32
    ).eval(), transformers.AutoTokenizer.from_pretrained(folder)


def windows(ids, count):
    return [
        (ids[at : at + CONTEXT], ids[at + 1 : at + CONTEXT + 1]) for at in range(0, count * CONTEXT, CONTEXT)
    ]


def mean_loss(model, samples):
    inputs, targets = (
        torch.nn.utils.rnn.pad_sequence([torch.tensor(sample[side]) for sample in samples], True, pad).long()
        for side, pad in ((0, 0), (1, IGNORED))
    )
    return functional.cross_entropy(model(inputs).logits.flatten(0, 1), targets.flatten())


class Real(Case):
    def setUp(self):
        super().setUp()
        if not DATA:
            self.skipTest("MPDIST_DATA is not set")

    def use(self, name, **data):
        self.configure(
            {"from": name, "context": CONTEXT},
            run={"threads": "auto"},
            data={"shuffle": False, **data},
            optimizer={"lr": 1e-4},
            train={"steps": STEPS, "batch": BATCH},
            eval={"samples": VALID, "pick": "first"},
            precision={"init_scale": 4096},
        )

    def test_loss_greedy_text_and_ids(self):
        text = DATA / "wikitext-2/test.txt"
        for name in (GPT2, SMOLLM2):
            model, tokenizer = load(name)
            ids = tokenizer(text.read_text())["input_ids"]
            self.mpdist(
                "tokenize", tokenizer.name_or_path, text, "-o", "ids.npy", "--no-separator", "--force"
            )
            self.assertTrue(read_npy(self.folder / "ids.npy") == ids)
            with torch.no_grad():
                expected = mean_loss(model, windows(ids, VALID)).item()
            self.use(name, train=str(text), valid=str(text))
            losses = {
                dtype: self.json("eval", "test.yaml", f"precision.dtype={dtype}")["loss"]
                for dtype in ("fp32", "fp16", "bf16")
            }
            print(name, "transformers", expected, losses)
            for dtype, loss in losses.items():
                self.assertAlmostEqual(loss, expected, delta=1e-4 if dtype == "fp32" else 0.005 * expected)
            prompt = "The history of mixed precision begins"
            made = model.generate(
                **tokenizer(prompt, return_tensors="pt"), max_new_tokens=40, do_sample=False
            )
            self.assertEqual(
                self.mpdist("sample", name, "--prompt", prompt, "--tokens", 40, "--temperature", 0).stdout,
                tokenizer.decode(made[0], skip_special_tokens=True) + "\n",
            )

    def test_smollm2_chats_in_its_own_format(self):
        model, tokenizer = load(SMOLLM2)
        asked = tokenizer.apply_chat_template(
            [{"role": "user", "content": "Name a colour."}],
            add_generation_prompt=True,
            return_dict=True,
            return_tensors="pt",
        )
        reply = model.generate(**asked, max_new_tokens=30, do_sample=False)[0, asked["input_ids"].shape[1] :]
        own = self.mpdist(
            "sample", SMOLLM2, "--chat", "--prompt", "Name a colour.", "--tokens", 30, "--temperature", 0
        ).stdout
        self.assertEqual(own, tokenizer.decode(reply, skip_special_tokens=True) + "\n")

    def fine_tune(self, name, model, train, valid):
        with torch.no_grad():
            before = mean_loss(model, valid).item()
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, betas=(0.9, 0.95), weight_decay=0)
        for step in range(STEPS):
            optimizer.zero_grad()
            mean_loss(model, train[step * BATCH : (step + 1) * BATCH]).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
        self.train(ranks=2)
        self.mpdist("export", "run", "tuned")
        own = self.events("eval")[-1]["loss"]
        with torch.no_grad():
            after, exported = (
                mean_loss(model, valid).item(),
                mean_loss(load(str(self.folder / "tuned"))[0], valid).item(),
            )
        print(
            name,
            f"before {before:.4f}, PyTorch {after:.4f}, mpdist {own:.4f}, exported {exported:.4f}",
        )
        self.assertAlmostEqual((before - own) / (before - after), 1, delta=0.02)
        self.assertAlmostEqual(
            exported, self.json("eval", "test.yaml", "precision.dtype=fp32")["loss"], delta=1e-4
        )

    def test_fine_tuning_on_text(self):
        model, tokenizer = load(GPT2)
        text = DATA / "tinyshakespeare/input.txt"
        ids = tokenizer(text.read_text())["input_ids"]
        self.assertIn(
            "338,025 tokens",
            self.mpdist("tokenize", tokenizer.name_or_path, text, "-o", "ids.npy", "--no-separator").stdout,
        )
        self.use(GPT2, train=str(text))
        self.fine_tune(
            "Tiny Shakespeare",
            model,
            windows(ids, STEPS * BATCH),
            windows(ids[-VALID * CONTEXT - 1 :], VALID),
        )

    def test_fine_tuning_on_prompts_and_responses(self):
        model, tokenizer = load(GPT2)

        def samples(file):
            for line in (DATA / "gsm8k" / file).read_text().splitlines():
                question, answer = (
                    tokenizer(json.loads(line)[field] + end)["input_ids"]
                    for field, end in (("question", "\n"), ("answer", tokenizer.eos_token))
                )
                if len(question) > CONTEXT:  # no target is left
                    continue
                yield (
                    (question + answer)[:-1][:CONTEXT],
                    ([IGNORED] * len(question) + answer)[1 : CONTEXT + 1],
                )

        self.use(
            GPT2,
            train=str(DATA / "gsm8k/train.jsonl"),
            valid=str(DATA / "gsm8k/test.jsonl"),
            prompt="{question}\n",
            response="{answer}",
        )
        train, valid = islice(samples("train.jsonl"), STEPS * BATCH), islice(samples("test.jsonl"), VALID)
        self.fine_tune("GSM8K", model, list(train), list(valid))
