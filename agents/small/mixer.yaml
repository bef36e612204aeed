# Shrinks agents/mixer.yaml for two CPU cores. Give this file after that one.
vocabulary_size: 4000
embedding_size: 64
hidden_size: 128
dropout_rate: 0.1
copying: true  # without it samples hold <unk>, and RL learns to leave names out
beams: 4
block_trigrams: true
samples: 4
mixer_tokens: 9
mixer_every: 40
word_vectors: sentence-transformers/all-MiniLM-L6-v2
eval_rows: 300
mle: {steps: 1000, batch_size: 64, lr: 4e-3, schedule: cosine, decay_steps: 1000, eval_every: 500}
rl: {steps: 240, batch_size: 32, lr: 3e-4, eval_every: 80}
