"""Holds RLlib's PPO networks and loss, with room for an encoder and a teacher."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
from ray.rllib.algorithms.ppo.ppo_catalog import PPOCatalog
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core.columns import Columns

Batch = dict[str, Any]


class Catalog(PPOCatalog):
    def __init__(self, observation_space: gym.Space, action_space: gym.Space, model_config_dict: Batch) -> None:
        features = gym.spaces.Box(-np.inf, np.inf, (model_config_dict["features"],))
        super().__init__(features, action_space, model_config_dict)


class Module(DefaultPPOTorchRLModule):
    """The policy and value networks share the encoder. Neither sees the advice that follows a state."""

    def setup(self) -> None:
        super().setup()
        self.shared = torch.nn.ParameterList(self.model_config["encoder"].initial(1, torch.Generator()))

    def _features(self, batch: Batch) -> Batch:
        state = batch[Columns.OBS][:, : self.model_config["states"]]
        return {Columns.OBS: self.model_config["encoder"](list(self.shared), state[None])[0]}

    def _forward(self, batch: Batch, **kwargs: Any) -> Batch:
        return super()._forward(self._features(batch), **kwargs)

    def _forward_train(self, batch: Batch, **kwargs: Any) -> Batch:
        return super()._forward_train(self._features(batch), **kwargs)

    def compute_values(self, batch: Batch, embeddings: Any = None) -> torch.Tensor:
        return super().compute_values(self._features(batch) if embeddings is None else batch, embeddings)


class Learner(PPOTorchLearner):
    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Batch, fwd_out: Batch) -> torch.Tensor:
        loss = super().compute_loss_for_module(module_id=module_id, config=config, batch=batch, fwd_out=fwd_out)
        if weight := config.learner_config_dict["teacher_weight"]:
            each = F.cross_entropy(
                fwd_out[Columns.ACTION_DIST_INPUTS], batch[Columns.OBS][:, -1].long(), reduction="none"
            )
            taught = each[batch[Columns.LOSS_MASK]].mean() if Columns.LOSS_MASK in batch else each.mean()
            self.metrics.log_value((module_id, "teacher_loss"), taught.detach(), window=1)
            loss = loss + weight * taught
        return loss
