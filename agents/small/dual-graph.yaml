# Shrinks agents/dual-graph.yaml for two CPU cores. Give this file after that one.
vocabulary_size: 4000
embedding_size: 64
hidden_size: 64
graph_steps: 3
decoder_size: 128
dropout_rate: 0.1
layers: 1
beams: 4
block_trigrams: true
delexicalise: all
word_dropout: 0.4
coverage_from: 750
coverage_weight: 0.3
eval_rows: 300
mle: {steps: 1500, batch_size: 32, lr: 6e-3, schedule: cosine, decay_steps: 1500, eval_every: 750}
