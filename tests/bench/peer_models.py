"""The benchmark's models in plain PyTorch. The encoder's tensors have mpdist's names."""

import math

import torch
from torch import nn
from torch.nn import functional


def attend(packed, heads, causal):
    queries, keys, values = (
        part.unflatten(2, (heads, -1)).transpose(1, 2) for part in packed.chunk(3, dim=2)
    )
    mixed = functional.scaled_dot_product_attention(queries, keys, values, is_causal=causal)
    return mixed.transpose(1, 2).flatten(2)


def linear(inputs, outputs, deviation, bias=True):
    layer = nn.Linear(inputs, outputs, bias=bias)
    nn.init.normal_(layer.weight, std=deviation)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def block(width, qkv, out, up, down):
    return nn.ModuleDict(
        {
            "qkv": qkv,
            "out": out,
            "up": up,
            "down": down,
            "norm1": nn.LayerNorm(width),
            "norm2": nn.LayerNorm(width),
        }
    )


class Encoder(nn.Module):
    def __init__(self, layers, width, heads, context):
        super().__init__()
        self.heads = heads
        plain, rectified = width**-0.5, math.sqrt(2 / width)
        self.embed, self.head = linear(width, width, rectified), linear(width, width, rectified)
        self.blocks = nn.ModuleList(
            block(
                width,
                linear(width, 3 * width, plain, bias=False),
                linear(width, width, plain, bias=False),
                linear(width, 4 * width, rectified),
                linear(4 * width, width, rectified / 2),
            )
            for _ in range(layers)
        )
        phases = torch.outer(torch.arange(context), 10000 ** (-(torch.arange(width) // 2 * 2) / width))
        self.register_buffer(
            "sinusoids",
            torch.where(torch.arange(width) % 2 == 0, phases.sin(), phases.cos()),
            persistent=False,
        )

    def forward(self, inputs, targets):
        stream = self.embed(inputs) + self.sinusoids
        for layer in self.blocks:
            stream = layer.norm1(stream + layer.out(attend(layer.qkv(stream), self.heads, causal=False)))
            stream = layer.norm2(stream + layer.down(layer.up(stream).relu()))
        return functional.mse_loss(self.head(stream.mean(dim=1)).to(targets.dtype), targets)


class GptBlock(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
        self.heads, self.parts = heads, block(width, *(linear(*shape, 0.02) for shape in shapes))

    def forward(self, stream):
        layer = self.parts
        stream = stream + layer.out(attend(layer.qkv(layer.norm1(stream)), self.heads, causal=True))
        return stream + layer.down(functional.gelu(layer.up(layer.norm2(stream)), approximate="tanh"))


class Gpt(nn.Module):
    def __init__(self, layers, width, heads, context, vocab):
        super().__init__()
        self.table, self.places = (nn.Parameter(0.02 * torch.randn(rows, width)) for rows in (vocab, context))
        self.blocks = nn.Sequential(*(GptBlock(width, heads) for _ in range(layers)))
        self.last_norm = nn.LayerNorm(width)

    def forward(self, inputs, targets):
        stream = self.blocks(functional.embedding(inputs, self.table) + self.places)
        return functional.cross_entropy(
            (self.last_norm(stream) @ self.table.T).flatten(0, 1), targets.flatten()
        )


class Llama(nn.Module):
    """transformers' own, in the shape of SmolLM2-135M."""

    def __init__(self, context):
        import transformers

        super().__init__()
        config = transformers.LlamaConfig(
            vocab_size=49152,
            hidden_size=576,
            intermediate_size=1536,
            num_hidden_layers=30,
            num_attention_heads=9,
            num_key_value_heads=3,
            max_position_embeddings=context,
            tie_word_embeddings=True,
            use_cache=False,
        )
        self.model = transformers.LlamaForCausalLM(config)

    def forward(self, inputs, targets):
        return functional.cross_entropy(self.model(inputs).logits.flatten(0, 1), targets.flatten())
