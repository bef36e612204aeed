# Shrinks agents/dca.yaml for two CPU cores. Give this file after that one.
vocabulary_size: 4000
embedding_size: 64
hidden_size: 64
dropout_rate: 0.1
beams: 1
max_source_tokens: 200
max_output_tokens: 60
decoder_size: 128
samples: 4
reward_spread: 0.05
kl: 0.002
mle_weight: 0.001
word_vectors: sentence-transformers/all-MiniLM-L6-v2
eval_rows: 300
mle: {steps: 1400, batch_size: 32, lr: 4e-3, schedule: cosine, decay_steps: 1400, eval_every: 700}
rl: {steps: 120, batch_size: 12, lr: 2e-4, schedule: cosine, decay_steps: 120, eval_every: 40, select: rouge}
