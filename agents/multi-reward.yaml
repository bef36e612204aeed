# A pointer-generator whose reward alternates between saliency and entailment (Pasunuru and Bansal, 2018).
model: pointer-generator
vocabulary_size: 50000
embedding_size: 128
hidden_size: 256
max_source_tokens: 400
max_output_tokens: 100
beams: 4
coverage_from: 230000
agent: scst
reward: rougesal|entailment
samples: 1
reward_spread: 0
keep: none
kl: 0
mle_weight: 0.0005
mle: {steps: 233000, batch_size: 16, lr: 1e-3, eval_every: 3000}
rl: {steps: 20000, batch_size: 16, lr: 1e-6, eval_every: 1000}
