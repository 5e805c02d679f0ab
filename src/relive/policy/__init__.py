"""Inference without torch: preprocessing, the acting step, the policy file and its export."""
