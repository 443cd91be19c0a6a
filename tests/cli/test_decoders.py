"""Llama's relatives: their keys, what their folders may not say, their precision, and the emulator."""

import json

from support import LLAMA, ROOT, Case, main

WINDOWED = {**LLAMA, "layers": 4, "sliding_window": 5}
RELATIVES = {
    "mistral": {},
    "qwen3": {"sliding_layers": [0, 1]},
    "smollm3": {},
    "phi3": {"rope_fraction": 0.5},
    "gemma3": {"sliding_layers": [1, 0], "query_scalar": 9, "rope_local_theta": 50},
}


class Relatives(Case):
    def use(self, kind, **model):
        model = {**WINDOWED, "type": kind, **RELATIVES[kind], **model}
        self.configure(model, data={"train": "text.txt"}, train={"steps": 4, "batch": 2}, eval={"samples": 2})

    def test_each_resumes_recomputes_and_comes_back_from_its_export(self):
        for kind in RELATIVES:
            with self.subTest(kind):
                self.use(kind, dropout=0.1)
                self.train(run=kind)
                self.train("run.stop_at=2", "train.recompute=true", run=f"{kind}-parts")
                self.train("train.recompute=true", run=f"{kind}-parts")
                self.assertEqual(self.tensors(kind), self.tensors(f"{kind}-parts"))
                self.mpdist("export", kind, f"{kind}-model")
                loss = self.json("eval", "test.yaml", f"{kind}-model")["loss"]
                self.assertEqual(loss, self.events("eval", kind)[-1]["loss"])

    def test_each_follows_the_cpu_on_the_emulator(self):
        """Heads of 32 in 16 bits take fused attention, and the others the separate products."""
        cases = zip(RELATIVES, ["fp16", "bf16", "fp32", "fp16", "bf16"], [32, 32, 16, 16, 32], strict=True)
        for kind, dtype, head_size in cases:
            with self.subTest(kind):
                self.prefix = ()
                self.use(kind, head_size=head_size)
                self.train(f"precision.dtype={dtype}", run=f"{kind}-cpu")
                greedy = ["sample", f"{kind}-cpu", "--prompt", "the scale", "--tokens", 4, "--temperature", 0]
                text = self.mpdist(*greedy, "--device", "cpu").stdout
                self.prefix = [ROOT / "tests/emulate"]
                result = self.train(f"precision.dtype={dtype}", "run.device=cuda", run=kind)
                self.assertNotIn("self-check switches off", result.stderr)
                self.assert_losses_close(kind, f"{kind}-cpu", 1e-4 if dtype == "fp32" else 3e-3)
                self.assertEqual(self.mpdist(*greedy, "--device", "cuda").stdout, text)

    def test_a_key_of_another_relative_is_refused(self):
        self.configure(LLAMA)
        for settings, message in [
            ("model.sliding_window=4", "model.sliding_window does not apply to model.type llama"),
            ("model.type=mistral model.qkv_bias=true", "does not apply to model.type mistral"),
            ("model.type=phi3 model.rope_scaling=linear", "does not apply to model.type phi3"),
            ("model.type=phi3 model.rope_fraction=0.2", "turns 3 of a head's 16 values"),
            ("model.type=qwen3 model.sliding_layers=[0,1]", "needs model.sliding_window"),
            ("model.type=smollm3 model.rope_layers=[1,2]", "model.rope_layers"),
            ("model.type=gemma3 model.heads=3 model.head_size=8", "must divide model.width"),
        ]:
            with self.subTest(settings):
                self.refused("test.yaml", *settings.split(), saying=message)

    def test_what_would_be_computed_otherwise_is_refused_by_name(self):
        sizes = {"vocab_size": 256, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
        sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1}
        mixed = ["full_attention", "sliding_attention"]
        linear = {"rope_type": "linear", "factor": 2}
        (self.folder / "model").mkdir()
        for kind, keys, message in [
            (
                "qwen3",
                {"rope_scaling": {"rope_type": "yarn", "factor": 4}},
                'rope_scaling has the type "yarn"',
            ),
            ("qwen3", {"attention_bias": True}, "attention_bias is true"),
            ("qwen3", {"layer_types": mixed}, 'layer_types has "sliding_attention"'),
            ("qwen3", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
            ("qwen2", {"use_sliding_window": True}, "use_sliding_window is true"),
            ("mistral", {"layer_types": mixed}, 'layer_types has "full_attention".* beside a sliding_window'),
            ("mistral", {"sliding_window": 0}, "sliding_window is 0"),
            ("mistral", {"hidden_act": "gelu"}, 'hidden_act is "gelu"'),
            ("smollm3", {"no_rope_layers": [1]}, "no_rope_layers does not list all 2 layers"),
            ("smollm3", {"layer_types": mixed}, "layer 1 slide, but no sliding_window"),
            ("smollm3", {"num_hidden_layers": 257}, "num_hidden_layers is over 256"),
            ("phi3", {"rope_scaling": {"type": "longrope"}}, 'rope_scaling has the type "longrope"'),
            ("phi3", {"rope_parameters": linear}, 'rope_parameters has the type "linear"'),
            ("phi3", {"partial_rotary_factor": 2}, "rope_fraction"),
            ("gemma3_text", {"final_logit_softcapping": 30.0}, "final_logit_softcapping is 30"),
            ("gemma3_text", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping is 50"),
            ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention is true"),
            ("gemma3_text", {"hidden_activation": "gelu"}, 'hidden_activation is "gelu"'),
            (
                "gemma3_text",
                {"layer_types": ["chunked_attention"] * 2},
                'layer_types has "chunked_attention"',
            ),
            ("gemma3_text", {"sliding_window": None}, "layer 0 slide, but no sliding_window"),
            (
                "gemma3_text",
                {"rope_parameters": {"sliding_attention": linear}},
                "sliding_attention has the type",
            ),
            ("gemma3", {}, "a multimodal model.* only its text model"),
            ("gemma2", {}, r"not supported \(supported: .*phi3, gemma3_text, (?!gemma3)"),
        ]:
            with self.subTest(kind=kind, keys=keys):
                (self.folder / "model/config.json").write_text(
                    json.dumps({"model_type": kind, **sizes, **keys})
                )
                (self.folder / "model/model.safetensors").write_bytes(b"")
                self.refused("inspect", "model", saying=message)

    def test_gemma_takes_bf16_unless_told_otherwise_and_a_resumed_run_keeps_its_type(self):
        self.use("gemma3")
        text = self.train("run.stop_at=2").text
        self.assertRegex(text, "gemma3 .*overflow fp16.* bf16")
        self.assertIn("precision  bf16, no loss scale", text)
        self.assertIn("dtype: bf16", (self.folder / "run/config.yaml").read_text())
        self.assertIn("precision  bf16", self.train("run.stop_at=3").text)
        self.assertIn("precision  bf16", self.mpdist("run/config.yaml", "run.stop_at=4").text)
        self.assertEqual(len(self.events()), 4)

        text = self.train("precision.dtype=fp16", "run.stop_at=2", run="told").text
        self.assertIn("precision  fp16, dynamic", text)
        self.assertRegex(text, "warning: .*overflow fp16")
        self.assertIn("precision  fp16, dynamic", self.train(run="told").text)

        self.configure({"from": "told"}, train={"steps": 1})
        self.assertIn("precision  bf16", self.train(run="tuned").text)
        self.use("qwen3")
        self.assertIn("precision  fp16", self.train(run="other").text)


if __name__ == "__main__":
    main()
