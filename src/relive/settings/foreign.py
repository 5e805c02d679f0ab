"""What other libraries' names are called here."""

# Usual names that are spelled too differently from ours to be found as the nearest.
SYNONYMS = {
    "lr": "learning_rate",
    "discount": "gamma",
    "discount_factor": "gamma",
    "eps": "epsilon",
    "memory_size": "replay_capacity",
    "max_steps": "steps",
    "layers": "hidden",
    "per": "prioritized",
    "frame_stack": "history",
    "stack_size": "history",
    "grey": "grayscale",
    "gray": "grayscale",
    "distributional": "head",
    "v_min": "value_min",
    "v_max": "value_max",
    "episodic_life": "end_on_life_loss",
}

# Other libraries' agents take these. Here they belong to the run.
OF_THE_RUN = ("env", "envs", "steps", "episodes", "seed")

STABLE_BASELINES3 = {
    "total_timesteps": "steps",
    "n_timesteps": "steps",
    "buffer_size": "replay_capacity",
    "learning_starts": "warmup_steps",
    "train_freq": "update_every_steps (or update_every_episodes), with updates_per_step",
    "gradient_steps": "updates_per_step, which is gradient_steps / train_freq",
    "target_update_interval": "target_sync_steps",
    "exploration_fraction": "epsilon_decay_steps, which is exploration_fraction * steps",
    "exploration_initial_eps": "epsilon_start",
    "exploration_final_eps": "epsilon_end",
    "max_grad_norm": "gradient_clip_norm",
    "n_steps": "n_step",
    "n_envs": "envs",
    "net_arch": "hidden",
    "policy_kwargs": "hidden, activation, encoder and optimizer",
    "activation_fn": "activation",
    "features_extractor_class": "encoder",
    "optimizer_class": "optimizer",
    "env_wrapper": "wrappers",
    "eval_env": "validation_env",
    "eval_freq": "validation_every_steps",
    "n_eval_episodes": "validation_episodes",
    "reward_threshold": "stop_at",
    "log_interval": "log_every_steps",
    "save_freq": "checkpoint_every_steps",
    "tensorboard_log": "out: every run folder holds TensorBoard events",
    "callback": "on_event",
    "ent_coef": "temperature_start, with learn_temperature=false to hold it",
    "target_entropy": "target_entropy_per_element, which is target_entropy / the action's size",
    "policy_delay": "actor_every_updates",
    "n_critics": "critics",
    "target_policy_noise": "target_noise_sigma",
    "n_sampled_goal": "hindsight_ratio",
    "goal_selection_strategy": "hindsight_strategy",
    "replay_buffer_class": "hindsight or prioritized",
    "use_sde": "action_noise=pink, for smooth exploration",
    "verbose": "progress",
}

# Usual names of methods that relive does not have, for which the nearest setting would mislead.
ABSENT = {
    "actors": "actor processes; envs steps several copies in one process",
}
