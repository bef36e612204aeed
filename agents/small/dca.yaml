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
temperature: 0.7
layers: 2
coverage: true  # without it, a small decoder jumps between sentences
coverage_from: 300
word_vectors: sentence-transformers/all-MiniLM-L6-v2
eval_rows: 333
mle: {steps: 1400, batch_size: 32, lr: 6e-3, schedule: cosine, decay_steps: 1400, eval_every: 700}
rl: {steps: 600, batch_size: 12, lr: 5e-4, schedule: cosine, decay_steps: 600, eval_every: 150}
