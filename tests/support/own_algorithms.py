"""Algorithms written as a user would write them."""

import torch

import relive


class PlainDDPG(relive.Algorithm):
    continuous = True

    def networks(self, features, actions):
        return {"critic": self.dense(features + actions, 1), "actor": self.dense(features, actions)}

    def losses(self, online, target, batch):
        def value(critic, observation, action):
            return critic(torch.cat([observation, action], 1))[:, 0]

        with torch.no_grad():
            following = value(target.critic, batch.next_observation, self.act(target, batch.next_observation))
        error = batch.reward + batch.discount * following - value(online.critic, batch.observation, batch.action)
        gain = value(online.critic, batch.observation, self.act(online, batch.observation))
        return {"critic": 0.5 * error.square(), "actor": -gain, "error": error}

    def act(self, online, observation):
        return online.actor(observation).tanh()
