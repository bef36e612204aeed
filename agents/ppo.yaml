# PPO (Schulman et al., 2017): a value head, GAE, a clipped ratio, and a KL penalty that adapts to its target.
agent: ppo
epochs: 4
kl_target: 0.2
