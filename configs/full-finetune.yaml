# Every weight of Qwen3-8B, on eight cards of 40 GB or more. The ranks shard as little as fits.
#     mpirun -np 8 ./mpdist configs/full-finetune.yaml data.train=chats.jsonl
# A checkpoint takes 98 GB of disk, and as much host memory while the run lasts.
model: {from: Qwen/Qwen3-8B, context: 4096}
data: {train: ../data/chats.jsonl}
train: {epochs: 2, batch: 128, recompute: true}
precision: {dtype: bf16}
comm: {reduce: reduce_scatter}
checkpoint: {every: 30m, keep: 1}
eval: {every: 100, samples: 512}
