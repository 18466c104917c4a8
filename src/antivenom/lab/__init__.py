"""Training that changes a model which exists: planting, repair and hardening."""
