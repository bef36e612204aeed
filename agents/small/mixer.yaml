# Shrinks agents/mixer.yaml for two CPU cores. Give this file after that one.
vocabulary_size: 4000
embedding_size: 64
hidden_size: 128
dropout_rate: 0.1
copying: true  # without it samples hold <unk>, and RL learns to leave names out
beams: 4
max_source_tokens: 200
max_output_tokens: 60
samples: 4
mixer_tokens: 24
mixer_every: 30
word_vectors: sentence-transformers/all-MiniLM-L6-v2
eval_rows: 333
mle: {steps: 1000, batch_size: 32, lr: 4e-3, schedule: cosine, decay_steps: 1000, eval_every: 500}
rl: {steps: 400, batch_size: 16, lr: 5e-4, schedule: cosine, decay_steps: 400, eval_every: 100}
