"""LoRA against PEFT: every gradient, ten steps of AdamW, and folders in both directions."""

import numpy
import peft
import torch
import transformers
from support import Case
from test_decoders import GEMMA, SMALL
from test_models import BATCH, CONTEXT, STEPS, VOCAB, Parity, as_tensor, distance
from torch.nn import functional

GPT2 = {"vocab_size": VOCAB, "n_positions": 32, "n_embd": 48, "n_layer": 2, "n_head": 4}
GPT2 |= dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0)
use = Parity.use
del Parity  # or its tests would run again here


def nf4(weight):
    """From the recipe in QLoRA's appendix: quantiles of the normal distribution, with a zero among them."""
    normal, edge = torch.distributions.Normal(0.0, 1.0), 1 - (1 / 30 + 1 / 32) / 2
    halves = [normal.icdf(torch.linspace(0.5, edge, count)) for count in (8, 9)]
    levels = torch.cat([-halves[0][1:], halves[1]]) / halves[1][-1]
    blocks = weight.view(-1, 64)
    scales = blocks.abs().amax(1, keepdim=True)
    return (levels[((blocks / scales)[..., None] - levels).abs().argmin(-1)] * scales).view_as(weight)


class Adapters(Case):
    def setUp(self):
        super().setUp()
        torch.manual_seed(0)
        self.tokens = torch.randint(VOCAB, (STEPS * BATCH * CONTEXT + 1,))
        numpy.save(self.folder / "tokens.npy", self.tokens.numpy())

    def base(self, config=None):
        """A new copy of the base. With `config`, that is made first."""
        if config:
            model = transformers.AutoModelForCausalLM.from_config(config)
            with torch.no_grad():
                for value in model.parameters():
                    value += 0.05 * torch.randn_like(value)
            model.save_pretrained(self.folder / "base")
        return transformers.AutoModelForCausalLM.from_pretrained(self.folder / "base").eval()

    def loss(self, model, step=0):
        inputs, targets = self.tokens[:-1].view(STEPS, BATCH, CONTEXT), self.tokens[1:].view(STEPS, -1)
        return functional.cross_entropy(model(inputs[step]).logits.flatten(0, 1), targets[step])

    def own_loss(self, model):
        use(self, {"from": model, "context": CONTEXT}, train="tokens.npy")
        self.train("train.steps=1", run=f"{model}-loss")
        return self.column("loss", f"{model}-loss")[0]

    def adapted(self, base, **settings):
        """B is not zero, or A would have no gradient to compare."""
        settings = {"r": 3, "lora_alpha": 5, "target_modules": "all-linear", **settings}
        oracle = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", **settings)).eval()
        with torch.no_grad():
            for value in oracle.parameters():
                value += 0.05 * torch.randn_like(value) * value.requires_grad
        oracle.save_pretrained(self.folder / "adapter")
        return oracle

    def follow(self, oracle, *settings):
        use(self, {"from": "adapter", "context": CONTEXT}, train="tokens.npy")
        once = [
            "optimizer.type=sgd",
            "optimizer.momentum=0.5",
            "optimizer.weight_decay=0",
            "optimizer.clip=none",
        ]
        self.train(*settings, *once, "train.steps=1", run="once")
        self.train(*settings, "train.micro_batch=2", "train.recompute=true", ranks=2)
        gradients, trained = self.tensors("once"), self.tensors()
        parameters = {
            name.removeprefix("base_model.model.").replace(".default", ""): value
            for name, value in oracle.double().named_parameters()
            if value.requires_grad
        }
        self.assertEqual(
            {name for name in trained if name.startswith("weights/")}, {f"weights/{n}" for n in parameters}
        )
        start = {name: value.detach().flatten().clone() for name, value in parameters.items()}
        optimizer = torch.optim.AdamW(parameters.values(), lr=1e-3, betas=(0.9, 0.95), weight_decay=0.1)
        self.assertEqual(len(self.events()), STEPS)
        for step, event in enumerate(self.events()):
            optimizer.zero_grad()
            loss = self.loss(oracle, step)
            loss.backward()
            self.assertAlmostEqual(event["loss"], loss.item(), delta=1e-5)
            for name, value in parameters.items() if step == 0 else ():
                self.assertLess(
                    distance(as_tensor(gradients[f"sgd.momentum/{name}"]), value.grad.flatten()), 1e-4, name
                )
            torch.nn.utils.clip_grad_norm_(parameters.values(), 0.5)
            optimizer.step()
        for name, value in parameters.items():
            own = as_tensor(trained[f"weights/{name}"]) - start[name]
            self.assertLess(distance(own, value.detach().flatten() - start[name]), 1e-3, name)
        self.mpdist("export", "run", "merged")
        merged = transformers.AutoModelForCausalLM.from_pretrained(self.folder / "merged").eval()
        self.assertAlmostEqual(self.loss(merged).item(), self.loss(oracle).item(), delta=1e-5)

    def assert_peft_loads_the_export(self, expected):
        self.mpdist("export", "run", "exported", "--adapter")
        loaded = peft.AutoPeftModelForCausalLM.from_pretrained(self.folder / "exported").eval()
        self.assertAlmostEqual(self.loss(loaded).item(), expected, delta=1e-5)

    def both_ways(self, config, **settings):
        oracle = self.adapted(self.base(config), **settings)
        self.follow(oracle)
        self.assert_peft_loads_the_export(self.loss(oracle).item())

    def test_llama(self):
        self.both_ways(transformers.LlamaConfig(**SMALL))

    def test_gpt2_whose_weights_are_transposed(self):
        self.both_ways(transformers.GPT2Config(**GPT2), fan_in_fan_out=True)

    def test_phi3_with_rslora(self):
        self.both_ways(transformers.Phi3Config(**SMALL), use_rslora=True)

    def test_some_layers_of_gemma3(self):
        config = transformers.Gemma3TextConfig(**GEMMA)
        self.both_ways(config, target_modules=["q_proj", "down_proj"], layers_to_transform=[1, 2])

    def test_nf4(self):
        base = self.base(transformers.LlamaConfig(**SMALL))
        with torch.no_grad():
            for name, value in base.named_parameters():
                if "_proj" in name:
                    value.copy_(nf4(value))
        self.follow(self.adapted(base), "lora.base=nf4")

    def test_new_adapters_start_as_peft_s_do(self):
        self.base(transformers.LlamaConfig(**SMALL))
        use(self, {"from": "base", "context": CONTEXT}, train="tokens.npy")
        self.train("lora.rank=32", "optimizer.lr=0", "train.steps=1")
        weights = {
            name: as_tensor(data) for name, data in self.tensors().items() if name.startswith("weights/")
        }
        theirs = peft.get_peft_model(self.base(), peft.LoraConfig(r=32, target_modules="all-linear"))
        for name, value in peft.get_peft_model_state_dict(theirs).items():
            own = weights.pop(name.replace("base_model.model.", "weights/"))
            self.assertAlmostEqual(float(own.abs().max()), float(value.abs().max()), delta=0.003)
        self.assertFalse(weights)

    def test_whole_modules_beside_the_adapters_with_a_tied_table(self):
        self.base(transformers.LlamaConfig(**SMALL, tie_word_embeddings=True))
        use(self, {"from": "base", "context": CONTEXT}, train="tokens.npy")
        self.train("lora.rank=2", "optimizer.lr=0.01", "train.freeze=['!model.embed_tokens', '!model.norm']")
        self.assert_peft_loads_the_export(self.own_loss("run"))

    def test_modules_to_save_come_in_unless_they_break_a_tie(self):
        oracle = self.adapted(
            self.base(transformers.LlamaConfig(**SMALL)), modules_to_save=["lm_head", "model.norm"]
        )
        self.assertAlmostEqual(self.own_loss("adapter"), self.loss(oracle).item(), delta=1e-5)
        self.adapted(
            self.base(transformers.LlamaConfig(**SMALL, tie_word_embeddings=True)),
            modules_to_save=["lm_head"],
        )
        self.refused("inspect", "adapter", saying="which the base ties together")
        self.adapted(self.base(), target_modules=["q_proj", "embed_tokens"])
        self.refused("inspect", "adapter", saying="neither an adapter of a linear layer|ties together")

    def test_a_vit_with_its_head(self):
        sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 40}
        config = transformers.ViTConfig(
            **sizes, image_size=8, patch_size=4, num_labels=3, initializer_range=0.2
        )
        transformers.ViTForImageClassification(config).save_pretrained(self.folder / "base")
        images, labels = torch.randn(STEPS * BATCH, 8, 8, 3), torch.randint(3, (STEPS * BATCH,))
        numpy.save(self.folder / "x.npy", images.numpy())
        numpy.save(self.folder / "y.npy", labels.numpy())
        use(self, {"from": "base"}, train="x.npy", train_targets="y.npy")
        self.train("lora.rank=2", "optimizer.lr=0.02")
        self.train("model.from=run", "train.steps=1", run="again")
        self.mpdist("export", "run", "exported", "--adapter")
        base = transformers.ViTForImageClassification.from_pretrained(self.folder / "base")
        loaded = peft.PeftModel.from_pretrained(base, self.folder / "exported").eval()
        loss = functional.cross_entropy(loaded(images[:BATCH].permute(0, 3, 1, 2)).logits, labels[:BATCH])
        self.assertAlmostEqual(loss.item(), self.column("loss", "again")[0], delta=1e-5)
        loaded.save_pretrained(self.folder / "theirs")
        self.train("model.from=theirs", "train.steps=1", run="back")
        self.assertEqual(self.column("loss", "back"), self.column("loss", "again"))
