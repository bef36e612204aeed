# REINFORCE with a leave-one-out baseline (Kool et al., 2019).
model: google/flan-t5-small
agent: rloo
samples: 8
kl: 0.005
rl: {lr: 1e-4, batch_size: 8}
