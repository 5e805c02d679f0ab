"""A new algorithm in one file: Maxmin Q-learning (Lan et al., 2020).

    relive train CartPole-v1 --agent examples/maxmin.py:Maxmin --set members=3

A maximum over noisy Q-values overestimates. So it learns an ensemble, and takes the minimum for each action.
The traced update, resume, export, n-step returns, priorities, masks and images all come from relive.
"""

import functools

import torch
from torch import nn

import relive


class Maxmin(relive.Algorithm):
    members: int = relive.setting(2, "Number of Q-networks in the ensemble.", at_least=1)

    def networks(self, features, actions):
        return {"q": nn.ModuleList(self.dense(features, actions) for _ in range(self.members))}

    def losses(self, online, target, batch):
        with torch.no_grad():
            best = lowest(target.q, batch.next_observation).where(batch.next_mask, -1e9).amax(1)
            td_target = batch.reward + batch.discount * best
        taken = [member(batch.observation).gather(1, batch.action[:, None])[:, 0] for member in online.q]
        return {"q": sum(0.5 * (td_target - value).square() for value in taken), "target": td_target}

    def act(self, online, observation):
        return lowest(online.q, observation)


def lowest(members, observation):
    return functools.reduce(torch.minimum, [member(observation) for member in members])
