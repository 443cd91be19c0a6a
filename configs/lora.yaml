# LoRA on one card of 24 GB: Qwen3-8B in its own chat format, with 44 million trained parameters.
#     launch/run -n 1 configs/lora.yaml data.train=chats.jsonl
# For another model, add model.from=NAME. `mpdist plan` with the same words shows whether it fits.
model: {from: Qwen/Qwen3-8B, context: 2048}
data: {train: ../data/chats.jsonl}
lora: {rank: 16}
train: {epochs: 1, batch: 16, recompute: true}
precision: {dtype: bf16}
eval: {every: 100, samples: 256}
