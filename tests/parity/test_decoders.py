"""Llama's relatives against transformers: training, export, greedy text, and config.json's spellings."""

import json
import re
import shlex
import sys

import numpy
import test_models
import torch
import transformers
from support import Case
from test_models import CONTEXT, LLAMA, VOCAB
from torch.nn import functional

SMALL = {**LLAMA, "num_hidden_layers": 3, "pad_token_id": None, "bos_token_id": None, "eos_token_id": None}
WINDOW = 7
FULL, SLIDING = "full_attention", "sliding_attention"
GEMMA = {**SMALL, "head_dim": 12, "query_pre_attn_scalar": 20, "sliding_window": WINDOW}


def rope(theta, **more):
    return {"rope_type": "default", "rope_theta": theta, **more}


def random_model(config):
    """Its weights are large enough for attention to be sharp, so that positions and windows matter."""
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for value in model.parameters():
            value += 0.2 * torch.randn_like(value)
    return model


class Training(Case):
    use, compare, decoder = test_models.Parity.use, test_models.Parity.compare, test_models.Parity.decoder
    key_bias = staticmethod(test_models.Parity.key_bias)

    def setUp(self):
        super().setUp()
        torch.manual_seed(0)

    def test_mistral(self):
        self.decoder(transformers.MistralConfig(**SMALL, sliding_window=WINDOW, head_dim=10))

    def test_qwen3(self):
        self.decoder(
            transformers.Qwen3Config(
                **SMALL, head_dim=16, use_sliding_window=True, sliding_window=WINDOW, max_window_layers=2
            )
        )

    def test_smollm3(self):
        self.decoder(
            transformers.SmolLM3Config(**SMALL, no_rope_layers=[1, 0, 1], rope_parameters=rope(90.0))
        )

    def test_phi3(self):
        self.decoder(
            transformers.Phi3Config(
                **SMALL, sliding_window=WINDOW, rope_parameters=rope(50.0, partial_rotary_factor=0.75)
            )
        )

    def test_gemma3(self):
        ropes = {FULL: rope(300.0, rope_type="linear", factor=2.0), SLIDING: rope(20.0)}
        self.decoder(
            transformers.Gemma3TextConfig(
                **GEMMA, layer_types=[SLIDING, FULL, SLIDING], rope_parameters=ropes
            )
        )


class Folders(Case):
    def setUp(self):
        super().setUp()
        torch.manual_seed(0)
        self.tokens = torch.randint(VOCAB, (CONTEXT + 1,))
        numpy.save(self.folder / "tokens.npy", self.tokens.numpy())

    def assert_same_loss(self, name, oracle):
        self.configure(
            {"from": name, "context": CONTEXT},
            data={"train": "tokens.npy", "valid_fraction": 0},
            train={"steps": 1, "batch": 1},
            precision={"dtype": "fp32"},
        )
        self.train(run=f"{name}-run")
        loss = functional.cross_entropy(oracle(self.tokens[None, :-1]).logits[0], self.tokens[1:])
        self.assertAlmostEqual(self.column("loss", f"{name}-run")[0], loss.item(), delta=2e-5)

    def test_older_spellings_and_absent_keys_mean_what_they_do_in_transformers(self):
        sizes = {**SMALL, "num_hidden_layers": 6}
        scaled = {"rope_type": "linear", "factor": 8.0}
        gemma = {"sliding_window_pattern": 2, "rope_theta": 70.0, "rope_local_base_freq": 9.0}
        cases = [
            ("gemma3_text", {"sliding_window": 5}),
            ("gemma3_text", {**GEMMA, **gemma, "rope_scaling": scaled}),
            ("smollm3", {}),
            ("smollm3", {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 5}),
            ("qwen3", {"sliding_window": 5, "max_window_layers": 0, "num_key_value_heads": None}),
            ("qwen3", {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 4}),
            ("mistral", {"sliding_window": None, "rope_theta": 30.0}),
            ("phi3", {"partial_rotary_factor": 0.5, "rope_theta": 30.0, "rope_scaling": None}),
        ]
        for number, (kind, keys) in enumerate(cases):
            with self.subTest(kind=kind, keys=keys):
                folder = self.folder / str(number)
                folder.mkdir()
                text = json.dumps({"model_type": kind, **sizes, **keys})
                (folder / "config.json").write_text(text)
                oracle = random_model(transformers.AutoConfig.from_pretrained(folder))
                oracle.save_pretrained(folder)
                (folder / "config.json").write_text(text)
                self.assert_same_loss(folder.name, oracle)

    def test_a_model_from_nothing_loads_there_and_generates_alike_past_its_window(self):
        model = {"layers": 6, "width": 32, "heads": 4, "kv_heads": 2, "context": 48, "sliding_window": 5}
        own = {"qwen3": {"sliding_layers": [0, 1]}, "phi3": {"rope_fraction": 0.5}, "gemma3": {"tied": False}}
        for kind in ("mistral", "qwen3", "smollm3", "phi3", "gemma3"):
            with self.subTest(kind):
                self.configure({"type": kind, **model, **own.get(kind, {})}, data={"train": "text.txt"})
                self.train("train.steps=40", "train.batch=4", run=kind)
                self.mpdist("export", kind, f"{kind}-model")
                oracle, notes = transformers.AutoModelForCausalLM.from_pretrained(
                    self.folder / f"{kind}-model", output_loading_info=True
                )
                self.assertFalse(any(notes.values()), notes)
                self.assert_same_loss(f"{kind}-model", oracle)
                # Random weights make each token depend on all that the window holds.
                oracle.load_state_dict(random_model(oracle.config).state_dict())
                with torch.no_grad():  # only printable characters can be the likeliest
                    oracle.lm_head.weight[:32] = oracle.lm_head.weight[127:] = 0
                oracle.save_pretrained(self.folder / f"{kind}-model")
                prompt = "the scale of"
                made = oracle.generate(
                    torch.tensor([list(prompt.encode())]), max_new_tokens=30, do_sample=False
                )
                greedy = ["--prompt", prompt, "--tokens", 30, "--temperature", 0]
                text = self.mpdist("sample", f"{kind}-model", *greedy).stdout
                self.assertEqual(text, bytes(made[0].tolist()).decode() + "\n")
                self.assertGreater(len(set(text[len(prompt) :])), 3)

    def test_the_advice_for_a_multimodal_gemma_gives_its_text_model(self):
        vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        config = transformers.Gemma3Config(
            text_config=GEMMA, vision_config={**vision, "image_size": 28}, mm_tokens_per_image=4
        )
        whole = transformers.Gemma3ForConditionalGeneration(config).eval()
        self.train("train.steps=1")
        self.mpdist("export", "run", "bytes")
        transformers.AutoTokenizer.from_pretrained(self.folder / "bytes").save_pretrained(
            self.folder / "MODEL"
        )
        whole.save_pretrained(self.folder / "MODEL")
        advice = re.search("python (.*)", self.mpdist("inspect", "MODEL", code=2).stderr)[1]
        self.finish(self.start([sys.executable, *shlex.split(advice)]))
        (self.folder / "NEW_FOLDER/tokenizer.json").unlink()  # it has more ids than this model
        self.assert_same_loss("NEW_FOLDER", whole)
