# Shrinks agents/dress.yaml for two CPU cores. Give this file after that one.
vocabulary_size: 4000
embedding_size: 64
hidden_size: 128
dropout_rate: 0.1
word_dropout: 0.3
beams: 1
block_trigrams: true
keep: meaning,grammar  # the paper's reward alone is raised by deletions that break the sentence
reward_spread: 0.1
kl: 0.001
samples: 6
temperature: 0.7
mixer_tokens: 12
mixer_shift: 6
mixer_every: 5
eval_rows: 200
word_vectors: sentence-transformers/all-MiniLM-L6-v2
mle: {steps: 900, batch_size: 48, lr: 4e-3, schedule: cosine, decay_steps: 900, eval_every: 900}
rl: {steps: 160, batch_size: 8, lr: 5e-4, schedule: cosine, decay_steps: 160, eval_every: 40}
