"""Run by d3rlpy's own Python: from log.npz to policy.onnx, in two minutes."""

import sys
import time

import d3rlpy
import numpy as np
import torch
from d3rlpy import algos, preprocessing

SECONDS = 120


def main(discrete: bool) -> None:
    started, log = time.monotonic(), np.load("log.npz")
    state, action = (log[name].reshape(-1, log[name].shape[2]).astype(np.float32) for name in ("state", "action"))
    last = (np.arange(len(state)) + 1) % log["reward"].shape[1] == 0
    action = (action > 0).astype(int) if discrete else action
    space = d3rlpy.ActionSpace.DISCRETE if discrete else d3rlpy.ActionSpace.CONTINUOUS
    dataset = d3rlpy.dataset.MDPDataset(state, action, log["reward"].ravel(), 0 * last, last, action_space=space)
    scalers = {
        "observation_scaler": preprocessing.StandardObservationScaler(),
        "reward_scaler": preprocessing.StandardRewardScaler(),
    }
    if discrete:
        learner = algos.DiscreteCQLConfig(**scalers).create()
    else:
        learner = algos.TD3PlusBCConfig(**scalers, action_scaler=preprocessing.MinMaxActionScaler()).create()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    for _ in learner.fitter(dataset, n_steps=10**8, n_steps_per_epoch=200, **quiet):
        if time.monotonic() - started > SECONDS:
            break

    class Policy(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.held = torch.nn.ModuleDict(learner.impl.modules.get_torch_modules()).requires_grad_(False)

        def forward(self, state: torch.Tensor) -> torch.Tensor:
            action = learner.impl.predict_best_action(learner.config.observation_scaler.transform(state))
            return action if discrete else learner.config.action_scaler.reverse_transform(action)

    options = {"input_names": ["state"], "dynamic_axes": {"state": {0: "batch"}}, "dynamo": False}
    torch.onnx.export(Policy(), (torch.from_numpy(state[:2]),), "policy.onnx", **options)


if __name__ == "__main__":
    main(discrete=sys.argv[1] == "discrete")
