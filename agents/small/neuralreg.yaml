# Shrinks agents/neuralreg.yaml for two CPU cores. Give this file after that one.
vocabulary_size: 4000
embedding_size: 64
hidden_size: 64
decoder_size: 128
dropout_rate: 0.1
copying: true
coverage: true  # without it, the copying of a long name can loop
coverage_from: 500
block_trigrams: true
max_source_tokens: 30
beams: 1
eval_rows: 1000
mle: {steps: 1500, batch_size: 64, lr: 6e-3, schedule: cosine, decay_steps: 1500, eval_every: 750}
