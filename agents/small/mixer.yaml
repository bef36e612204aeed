# Shrinks agents/mixer.yaml for two CPU cores. Give this file after that one.
vocabulary_size: 4000
embedding_size: 64
hidden_size: 128
dropout_rate: 0.1
copying: true  # without it samples hold <unk>, and RL learns to leave names out
beams: 1
block_trigrams: true
samples: 8
mixer_tokens: 9
mixer_every: 25
word_vectors: sentence-transformers/all-MiniLM-L6-v2
eval_rows: 1000
mle: {steps: 1000, batch_size: 64, lr: 4e-3, schedule: cosine, decay_steps: 1000, eval_every: 500}
rl: {steps: 1000, batch_size: 24, lr: 5e-4, schedule: cosine, decay_steps: 1000, eval_every: 200}
