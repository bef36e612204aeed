# Shrinks agents/refresh.yaml for two CPU cores. Give this file after that one.
hidden_size: 128
word_vectors: sentence-transformers/all-MiniLM-L6-v2
surface_features: on  # from a few thousand articles, the convolution alone learns little but to take the lead
block_trigrams: on
dropout: on
candidates: 5
schedule: cosine
mle: {steps: 400, decay_steps: 400, eval_every: 200}
rl: {steps: 200, decay_steps: 200, lr: 3e-4, eval_every: 100}
