"""Which settings a saved network or replay buffer depends on, and so must agree for a warm start."""

# The settings that decide what a replay buffer holds, and those that decide which weights a network has.
STORING = ("pixels", "image_layout", "grayscale", "resize", "image_keys", "round_images", "action_masks")
SHAPING = (
    *STORING[:-1],
    "image_encoder",
    "history",
    "history_actions",
    "memory",
    "recurrent_size",
    "action_branches",
    "hidden",
    "layer_norm",
    "normalize_observations",
    "dueling",
    "dueling_streams",
    "head",
    "atoms",
    "quantiles",
    "noisy",
    "clamp_targets",
    "center_rewards",
    "critics",
    "actor_hidden",
    "batch_norm",
    "conditioning",
    "logic_epsilon",
    "vae",
    "vae_latents",
    "vae_keypoints",
    "vae_hidden",
    "latent_goals",
    "model_hidden",
    "bins",
    "heuristic",
)
# Those that give its weights their meaning. One that names code is never taken from a run's files.
INHERITED = {*SHAPING, "activation", "gamma", "reward_clip", "normalize_rewards", "value_min", "value_max", "noise"}
INHERITED |= {"observation_clip", "standard_score_clip", "entropy_in_targets", "bin_ranges", "max_items"}
INHERITED |= {"sequence_steps", "action_low", "action_high"}
INHERITED -= {"heuristic", "image_keys", "round_images"}  # the last two follow from the policy's own observation spec
