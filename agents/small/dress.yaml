# Shrinks agents/dress.yaml for two CPU cores. Give this file after that one.
vocabulary_size: 4000
embedding_size: 64
hidden_size: 128
dropout_rate: 0.1
beams: 1
lowercase: true
block_trigrams: true
samples: 4
mixer_tokens: 12
mixer_shift: 6
mixer_every: 15
eval_rows: 300
word_vectors: sentence-transformers/all-MiniLM-L6-v2
mle: {steps: 600, batch_size: 48, lr: 4e-3, schedule: cosine, decay_steps: 600, eval_every: 300}
rl: {steps: 120, batch_size: 16, lr: 5e-4, eval_every: 40}
