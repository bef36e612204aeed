# Shrinks agents/character.yaml for two CPU cores. Give this file after that one.
vocabulary_size: 4000
embedding_size: 48
hidden_size: 64
decoder_size: 256
layers: 1
decoder_layers: 1
dropout_rate: 0.05
coverage: true  # without it, a small decoder often says a slot twice
coverage_from: 900
coverage_weight: 0.2
beams: 4
eval_rows: 100
mle: {steps: 4000, batch_size: 24, lr: 5e-3, schedule: cosine, decay_steps: 4000, eval_every: 4000}
