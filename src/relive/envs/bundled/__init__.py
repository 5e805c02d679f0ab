"""The environments that come with relive, by their ids."""

ENTRY_POINTS = {
    "relive/BitFlipping-v0": "relive.envs.bundled.bit_flipping:BitFlipping",
    "relive/GridWorld-v0": "relive.envs.bundled.grid_world:GridWorld",
    "relive/PixelGrid-v0": "relive.envs.bundled.discs:PixelGrid",
    "relive/PixelReach-v0": "relive.envs.bundled.discs:PixelReach",
    "relive/Errands-v0": "relive.envs.bundled.errands:errands",
    "relive/Simulated-v0": "relive.api.model_env:Simulated",
}
