# Shrinks agents/multi-reward.yaml for two CPU cores. Give this file after that one.
vocabulary_size: 4000
embedding_size: 64
hidden_size: 128
dropout_rate: 0.1
beams: 4
max_source_tokens: 200
max_output_tokens: 60
coverage_from: 500
samples: 3
reward_spread: 0.1  # so that the two rewards weigh alike
eval_rows: 300
word_vectors: sentence-transformers/all-MiniLM-L6-v2
mle: {steps: 1000, batch_size: 32, lr: 4e-3, schedule: cosine, decay_steps: 1000, eval_every: 500}
rl: {steps: 240, batch_size: 12, lr: 3e-4, schedule: cosine, decay_steps: 240, eval_every: 80, select: rouge}
