"""LoRA: what trains and is saved, the reference to the base, and exports. tests/parity has PEFT."""

import json
import re
import shutil
import struct

from hub_server import Hub
from support import (
    DCGAN,
    ENCODER,
    GPT2,
    LLAMA,
    LSTM,
    MLP,
    RESNET,
    VIT,
    floats,
    main,
    prose,
    read_safetensors,
    relative_error,
    write_npy,
)
from test_cuda import OnEmulator

FP32 = {"dtype": "fp32"}
# No width is a multiple of nf4's blocks, so that those run across rows and across the ranks' parts.
BASE = {**LLAMA, "width": 40, "ffn_width": 52, "context": 48}


class Adapting(OnEmulator):
    def setUp(self):
        super().setUp()
        records = [{"prompt": prose(3, seed), "response": prose(seed % 4, seed) + "."} for seed in range(80)]
        (self.folder / "records.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))

    def adapt(self, model=BASE, **sections):
        """Trains `base-run`, exports it as `base`, and sets test.yaml to adapt that."""
        self.configure(model, train={"steps": 3})
        self.train(run="base-run")
        self.mpdist("export", "base-run", "base")
        reads_text = model["type"] in ("gpt2", "llama", "lstm")
        data = {"train": "records.jsonl"} if reads_text else {"train": "synthetic", "valid_fraction": 0.1}
        usual = {"lora": {"rank": 4}, "data": data, "optimizer": {"lr": 0.01}, "train": {"steps": 6}}
        self.configure(
            {"from": "base"},
            **{name: usual.get(name, {}) | sections.get(name, {}) for name in usual | sections},
        )

    def weights(self, run="run"):
        return {name[8:]: data for name, data in self.tensors(run).items() if name.startswith("weights/")}

    def loss_of(self, model, *settings):
        return self.json("eval", "test.yaml", model, *settings)["loss"]


class Training(Adapting):
    def test_it_starts_as_the_base_and_saves_only_the_adapters(self):
        self.adapt()
        self.assertRegex(self.train().stdout, "LoRA +rank 4, alpha 8, on 14 layers")
        first, last = (event["loss"] for event in self.events("eval"))
        self.assertEqual(first, self.loss_of("base"))
        self.assertLess(last, first)
        self.assertEqual(last, self.loss_of("run"))
        self.assertEqual(len(self.tensors()), 14 * 2 * 3)
        self.assertTrue(all(re.search(r"_proj\.lora_[AB]\.weight$", name) for name in self.tensors()))
        self.assertEqual(self.json("inspect", "run")["base"], str(self.folder / "base"))

    def test_each_family_with_linear_layers_merges_to_the_model_that_was_validated(self):
        for model, base in [
            (GPT2, "nf4"),
            (BASE, "nf4"),
            (BASE, "auto"),
            (ENCODER, "auto"),
            (MLP, "nf4"),
            (LSTM, "auto"),
            (VIT, "nf4"),
        ]:
            with self.subTest(model["type"], base=base):
                for folder in ("base-run", "base", "run", "merged"):
                    shutil.rmtree(self.folder / folder, ignore_errors=True)
                self.adapt(
                    {**model, "context": 48} if "context" in model else model,
                    precision=FP32,
                    lora={"base": base},
                )
                self.train()
                self.mpdist("export", "run", "merged")
                first, last = (event["loss"] for event in self.events("eval"))
                self.assertGreater(abs(first - last), 1e-3)
                self.assertAlmostEqual(self.loss_of("merged"), last, delta=1e-5)
                exported = [
                    set(read_safetensors(self.folder / name / "model.safetensors"))
                    for name in ("base", "merged")
                ]
                self.assertEqual(*exported)

    def test_the_same_bits_on_any_ranks_and_sharding_with_nf4_and_dropout(self):
        self.adapt(
            lora={"base": "nf4", "dropout": 0.2},
            train={"batch": 7, "micro_batch": 2},
            comm={"reduce": "ordered", "bucket_mb": 0.001, "verify_every": 2},
        )
        self.train()
        self.train("run.stop_at=2", "comm.shard=weights", "train.recompute=true", ranks=3, run="moved")
        self.train("run.stop_at=4", "run.offload=true", ranks=5, run="moved")
        self.train("comm.shard=gradients", ranks=2, run="moved")
        self.assert_same_runs("run", "moved")
        self.train("lora.dropout=0", run="plain")
        self.assertNotEqual(self.column("loss")[1:], self.column("loss", "plain")[1:])

    def test_the_gpu_follows_the_cpu(self):
        self.adapt(precision=FP32, lora={"base": "nf4"}, train={"steps": 3}, eval={"samples": 4})
        for dropout in (0, 0.2):
            self.train(f"lora.dropout={dropout}", run=f"cpu-{dropout}")
            self.on_gpu(f"lora.dropout={dropout}", "comm.shard=weights", ranks=2, run=f"gpu-{dropout}")
            self.assert_losses_close(f"gpu-{dropout}", f"cpu-{dropout}", 1e-4)

    def test_targets_and_tensors_that_train_beside_the_adapters(self):
        self.adapt(lora={"targets": ["q_proj", "layers.1.mlp"]}, train={"freeze": ["!model.norm"]})
        self.train("run.stop_at=3")
        layers = {name.removeprefix("model.").split(".lora_")[0] for name in self.weights()}
        wanted = {f"layers.{i}.self_attn.q_proj" for i in (0, 1)}
        wanted |= {f"layers.1.mlp.{part}_proj" for part in ("gate", "up", "down")} | {"norm.weight"}
        self.assertEqual(layers, wanted)
        # Frozen again, it still differs from the base's, and so stays in the checkpoints.
        trained = floats(self.weights()["model.norm.weight"])
        self.train("run.resume=changed", "train.freeze=[model.norm]", "precision.dtype=fp32")
        self.assertEqual(floats(self.weights()["model.norm.weight"]), trained)

    def test_a_new_head_trains_and_is_exported(self):
        self.adapt(VIT, precision=FP32, data={"train": "x.npy", "train_targets": "y.npy"})
        write_npy(self.folder / "x.npy", "f", (40, 8, 8, 3), [(i * 7 % 11) / 11 for i in range(40 * 192)])
        write_npy(self.folder / "y.npy", "i", (40,), [i % 5 for i in range(40)])
        self.train()
        self.assertEqual(len(floats(self.weights()["classifier.bias"])), 5)
        answers = self.mpdist("predict", "run", "x.npy").stdout
        for name, *flags in [("merged",), ("adapter", "--adapter")]:
            self.mpdist("export", "run", name, *flags)
            self.assertAlmostEqual(self.loss_of(name), self.events("eval")[-1]["loss"], delta=1e-5)
        self.assertEqual(len(answers.splitlines()), 40)
        for own, other in zip(
            answers.splitlines(), self.mpdist("predict", "adapter", "x.npy").stdout.splitlines(), strict=True
        ):
            self.assertAlmostEqual(json.loads(own)["score"], json.loads(other)["score"], delta=0.01)

    def test_added_tokens_train_the_table_and_no_layer_that_is_as_tall(self):
        self.adapt({**BASE, "ffn_width": 256}, data={"template": "chatml"})
        self.train()
        self.assertEqual(
            [name for name in self.weights() if ".lora_" not in name], ["model.embed_tokens.weight"]
        )
        self.assertIn(
            "resize_token_embeddings(258)", self.mpdist("export", "run", "adapter", "--adapter").text
        )
        self.assertNotIn("has changed", self.mpdist("eval", "run").text)

    def test_the_best_checkpoint_has_adapters_also_at_step_0(self):
        self.adapt(lora={"base": "nf4"}, optimizer={"lr": 5}, precision=FP32)
        self.train()
        first, last = (event["loss"] for event in self.events("eval"))
        self.assertGreater(last, first)
        self.assertEqual(self.json("eval", "run/checkpoints/best")["loss"], first)

    def test_mistakes_are_named(self):
        self.adapt()
        for saying, *settings in [
            (
                '"query" matches no linear layer.*model.layers.0.self_attn.q_proj',
                "lora.targets=[q_proj, query]",
            ),
            ("lora.base needs lora.rank", "lora.rank=null", "lora.base=nf4"),
            ("write a list as", "lora.targets=q_proj,v_proj"),
            ("lora.targets is empty", "lora.targets=[]"),
            ("nf4 cannot store .*up_proj.weight", "lora.base=nf4", "train.freeze=['!*.up_proj']"),
        ]:
            self.refused("test.yaml", *settings, saying=saying)
        self.refused("export", "base", "out", "--adapter", saying="has no adapters")
        self.train("run.stop_at=1")
        self.refused("test.yaml", "lora.rank=8", "run.resume=changed", saying="lora.rank: 4 -> 8")
        for model, saying in [
            (BASE, "set model.from"),
            (RESNET, "none but its head"),
            (DCGAN, "does not apply"),
        ]:
            self.configure(model, lora={"rank": 2}, run={"dir": "other"})
            self.refused(*(["test.yaml"] if model is BASE else ["plan", "test.yaml"]), saying=saying)


class Base(Adapting):
    def test_a_base_that_has_moved_is_found_by_a_link_or_by_model_from(self):
        self.adapt()
        self.train(run="whole")
        self.train("run.stop_at=3")
        (self.folder / "base").rename(self.folder / "moved")
        self.refused(
            "sample", "run", saying=r"no longer at .*base; link its new place:\n  ln -s .* '?run/base"
        )
        (self.folder / "run/base").symlink_to(self.folder / "moved")
        self.mpdist("sample", "run", "--tokens", 3)
        (self.folder / "run/base").unlink()
        self.train("model.from=moved")
        self.assert_same_runs("run", "whole")
        self.mpdist("sample", "run", "--tokens", 3)

    def test_one_changed_bit_in_the_base_is_refused(self):
        self.adapt()
        self.train("run.stop_at=3")
        path = self.folder / "base/model.safetensors"
        data = bytearray(path.read_bytes())
        data[-4000] ^= 1
        path.write_bytes(data)
        for words in (["test.yaml"], ["sample", "run"], ["export", "run", "out"], ["inspect", "run"]):
            self.refused(*words, saying="adapters for other weights")
        self.refused("test.yaml", saying="adapters for other weights", ranks=3)
        self.assertEqual(self.saved_steps(), [0, 3])

    def test_a_base_that_its_own_run_prunes_is_not_lost(self):
        self.adapt()
        self.train("model.from=base-run")
        shutil.rmtree(self.folder / "base-run")
        self.assertEqual(self.loss_of("run"), self.events("eval")[-1]["loss"])

    def test_the_base_of_an_attempt_without_a_checkpoint_is_set_aside(self):
        self.adapt()
        self.train("model.from=base-run", "run.stop_at=1")
        shutil.rmtree(self.folder / "run/checkpoints")
        self.train("run.stop_at=1")
        self.train()
        self.assertTrue((self.folder / "run/attempt-1/base/manifest.json").exists())


class Folders(Adapting):
    def export(self, **sections):
        self.adapt(**sections)
        self.train()
        self.mpdist("export", "run", "adapter", "--adapter")
        return self.events("eval")[-1]["loss"]

    def test_an_exported_adapter_is_a_model_and_training_goes_on_from_it(self):
        loss = self.export(lora={"base": "nf4", "alpha": 6, "targets": ["layers.1"]})
        self.assertEqual(self.loss_of("adapter", "lora.base=nf4"), loss)
        greedy = ["--prompt", "the", "--tokens", 12, "--temperature", 0]
        self.assertEqual(
            self.mpdist("sample", "adapter", *greedy).stdout, self.mpdist("sample", "run", *greedy).stdout
        )
        for start in ("adapter", "run"):
            self.configure({"from": start}, data={"train": "records.jsonl"}, optimizer={"lr": 1e-5})
            self.assertIn("alpha 6, on 7 layers; the base in nf4", self.train(run=f"from-{start}").stdout)
            self.assertEqual(self.events("eval", f"from-{start}")[0]["loss"], loss)
            for name, data in self.weights(f"from-{start}").items():
                self.assertLess(relative_error(floats(data), floats(self.weights()[name])), 0.01)
            self.refused("test.yaml", "run.dir=other", "lora.rank=2", saying="lora.rank: 4 -> 2")
        shutil.rmtree(self.folder / "adapter")
        self.train("model.from=adapter", "train.steps=13", "run.resume=changed", run="from-adapter")

    def test_eval_may_change_how_the_base_is_stored(self):
        self.export(lora={"base": "nf4"}, precision=FP32, eval={"samples": 80})
        losses = [
            [
                self.json("eval", model, "data.valid=records.jsonl", *more)["loss"]
                for more in ([], ["lora.base=auto"])
            ]
            for model in ("run", "adapter")
        ]
        self.assertEqual(*losses)
        self.assertNotEqual(*losses[0])
        self.refused("eval", "base", "data.valid=records.jsonl", "lora.base=nf4", saying="needs lora.rank")

    def test_what_would_be_computed_differently_is_refused(self):
        self.export()
        path = self.folder / "adapter/adapter_config.json"
        config = json.loads(path.read_text())
        for change, saying in [
            ({"use_dora": True}, "use_dora is true"),
            ({"use_qalora": True}, "use_qalora is set"),
            ({"use_rslora": "true"}, "use_rslora is"),
            ({"rank_pattern": {"q_proj": 2}}, "rank_pattern is"),
            ({"target_modules": ["q_proj"]}, "which target_modules leaves out"),
            ({"bias": "all"}, "bias is"),
            ({"peft_type": "IA3"}, "peft_type is"),
            ({"init_lora_weights": "pissa"}, "init_lora_weights is"),
            ({"r": 8}, r"lora_A.weight is \[4, 52\], but the base and r make it \[8, 52\]"),
            ({"base_model_name_or_path": "/nowhere"}, "(?s)the base model of .*base_model_name_or_path in"),
            ({"base_model_name_or_path": "."}, "holds adapters itself"),
        ]:
            path.write_text(json.dumps(config | change))
            self.refused("inspect", "adapter", saying=saying)

    def test_an_adapter_on_the_hub_brings_its_base(self):
        loss = self.export()
        files = {path.name: path.read_bytes() for path in (self.folder / "adapter").iterdir()}
        # Without this program's notes, as PEFT writes it.
        weights = files["adapter_model.safetensors"]
        start = 8 + struct.unpack("<Q", weights[:8])[0]
        header = json.dumps({k: v for k, v in json.loads(weights[8:start]).items() if k != "__metadata__"})
        files["adapter_model.safetensors"] = (
            struct.pack("<Q", len(header)) + header.encode() + weights[start:]
        )
        hub = Hub("owner/adapter", files)
        self.addCleanup(hub.close)
        self.environment = {
            name: value
            for name, value in self.environment.items()
            if not name.startswith(("HF_", "HUGGING")) and not name.lower().endswith("_proxy")
        } | {"HF_HOME": str(self.folder / "hf"), "HF_ENDPOINT": hub.url}
        self.assertEqual(self.loss_of("owner/adapter"), loss)
        requests = len(hub.requests)
        self.assertEqual(self.loss_of("owner/adapter"), loss)
        self.assertEqual(len(hub.requests), requests)


if __name__ == "__main__":
    main()
