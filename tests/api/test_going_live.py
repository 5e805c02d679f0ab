"""`Online` with a fallback: shadow mode, a share of the users, withdrawal, and the log that it writes."""

import csv
import shutil

import numpy as np
import pytest
from gymnasium import spaces
from helpers import quick_train
from log_tools import COLUMNS, machine_log, threshold
from switches import Depot, Scene

import relive
from relive.actors.external.deployment import Deployment
from relive.data.load import load_dataset

QUIET = dict(report=False, tensorboard=False, hidden=(16,))
SPACES = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)


def rule(observation):
    return int(observation[0] > 0.5)


@pytest.fixture(scope="module")
def policies(tmp_path_factory):
    """Runs that do the right thing, which is 1 above zero, and the opposite."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("policies")
    x, action = rng.uniform(-1, 1, (2000, 1)).astype(np.float32), rng.integers(2, size=2000)
    x[:2, 0] = -1, 1
    tables = {sign: dict(obs=x, action=action, reward=sign * action * x[:, 0], done=np.ones(2000)) for sign in (1, -1)}
    runs = [
        relive.train(data=one, out=folder / str(sign), steps=600, progress=False, **QUIET)
        for sign, one in tables.items()
    ]
    return dict(zip(("good", "bad"), runs, strict=True))


def online(start, out="run", **settings):
    return relive.Online(*SPACES, warm_start=start, fallback=rule, out=out, **QUIET | settings)


def serve(agent, users, seed=0):
    """One decision for each user. Returns the observations and the actions."""
    rng, served = np.random.default_rng(seed), []
    for user in users:
        action, ticket = agent.act(x := rng.uniform(-1, 1, 1).astype(np.float32), user)
        agent.reward(ticket, action * x[0] + rng.normal(0, 0.2))
        agent.end(user=user)
        served.append((x, action))
    return served


def rows_of(path="run/decisions.csv"):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_in_shadow_mode_the_rule_acts_and_the_policys_choice_is_recorded(policies):
    with online(policies["good"], shadow=True) as agent:
        assert all(action == rule(x) for x, action in serve(agent, range(300)))
        assert agent.counts["updates"] > 0 and agent.status["policy_actions"] == 0
    rows = rows_of()
    assert {row["decided_by"] for row in rows} == {"rule"} and len(rows) == 300
    assert np.mean([int(row["policy_action"]) == (float(row["observation[0]"]) > 0) for row in rows]) > 0.85
    assert agent.status["agreement"] == np.mean([row["action"] == row["policy_action"] for row in rows])


def test_a_share_of_the_users_gets_the_policy_and_keeps_it_as_the_share_grows(policies):
    with online(policies["good"], share=0.2, auto_learn=False) as agent:
        serve(agent, range(1000))
        agent.go_live(0.5)
        serve(agent, range(1000), seed=1)
        assert (
            agent.status["mode"] == "live" and agent.status["interval"][0] < 0.0625 < agent.status["interval"][1]
        )  # 1/4 - 3/16
    first, second = np.reshape([row["decided_by"] == "policy" for row in rows_of()], (2, 1000))
    assert first.mean() == pytest.approx(0.2, abs=0.04) and second.mean() == pytest.approx(0.5, abs=0.05)
    assert second[first].all()


def test_the_logged_probabilities_weigh_each_action_to_one(policies):
    with online(policies["good"], share=0.3, auto_learn=False, epsilon_start=0.3, epsilon_end=0.3) as agent:
        serve(agent, range(4000))
    dataset = load_dataset("run/decisions.csv", {}, None)
    actions, probabilities = dataset.action[""][dataset.is_step], dataset.probability[dataset.is_step]
    assert [np.mean((actions == one) / probabilities) for one in (0, 1)] == pytest.approx([1, 1], abs=0.15)
    estimate = relive.evaluate(policies["good"], data="run/decisions.csv")
    assert estimate.estimated_return == pytest.approx(0.25, abs=0.04)  # the mean of max(x, 0)


def test_a_bad_policy_is_withdrawn_and_stays_so_after_a_kill(policies, capsys):
    agent = online(policies["bad"], share=0.3, auto_learn=False)
    serve(agent, range(600))
    assert agent.status["mode"] == "withdrawn" and "withdrawn" in capsys.readouterr().err
    waiting = agent.act([0.9], "slow")[1]
    agent.reward(waiting, 1.0)
    agent.save()
    agent.end(user="slow")
    shutil.copytree("run", "killed")  # as it is on disk at this moment
    agent.close()
    with open("killed/decisions.csv", "a") as file:
        file.write("601,2024-")
    with online(policies["bad"], "killed", resume=True, share=0.3, auto_learn=False) as again:
        assert again.status["mode"] == "withdrawn"
        assert all(action == rule(x) for x, action in serve(again, range(600, 700)))
    tickets = [row["ticket"] for row in rows_of("killed/decisions.csv")]
    assert len(tickets) == len(set(tickets)) == 701
    with pytest.raises(relive.ReliveError, match="Pass it again as fallback"):
        relive.Online(*SPACES, out="killed", resume=True)


@pytest.mark.parametrize(("users", "length"), [(1, None), (1, 10), (200, 10), (200, None), (10**6, 1)])
def test_the_test_withdraws_a_worse_policy_and_not_an_equal_one(users, length):
    def is_withdrawn(seed, loss):
        rng, deployment, open_ = np.random.default_rng(seed), Deployment(), {}
        deployment.go_live(0.3)
        levels = rng.normal(0, 0.5, min(users, 1000))
        for step in range(3000 if length else 14_000):
            user = step % users
            episode, age = open_.pop(user, (step, 0))
            visit = deployment.assign((seed, user), episode)
            reward = levels[user % 1000] + rng.normal() - loss * visit.has_policy
            deployment.count(episode, (visit.has_policy, visit.cluster), reward, age + 1 == length)
            open_ |= {} if age + 1 == length else {user: (episode, age + 1)}
            if deployment.withdrawn:
                return True
        return False

    assert all(is_withdrawn(seed, 0.6) for seed in range(3))
    assert sum(is_withdrawn(seed, 0) for seed in range(4)) == 0


def test_the_applied_action_is_what_is_learned_and_logged():
    with relive.Online(*SPACES, out="run", log=True, **QUIET) as agent:
        action, ticket = agent.act([0.5])
        with pytest.raises(relive.ReliveError, match="applied action, 7, is not one of"):
            agent.reward(ticket, 1.0, applied=7)
        agent.reward(ticket, 1.0, applied=1 - action)
        agent.end([0.25])
        assert agent._run.loop.learner.buffer.action[1] == 1 - action
    step, last = rows_of()
    assert (step["action"], step["decided_by"], step["action_prob"]) == (str(1 - action), "operator", "")
    assert (last["observation[0]"], last["reward"]) == ("0.25", "")


def test_a_tables_names_reach_the_live_system_and_what_is_unfamiliar_goes_to_the_rule():
    start = relive.train(
        data=machine_log(threshold(6, 0.2), 200), data_columns=COLUMNS, steps=3000, progress=False, **QUIET
    )
    with relive.Online(warm_start=start, fallback=lambda row: "run", share=1, out="run", **QUIET) as agent:
        rows = [dict(wear=7, model="B-200"), dict(wear=7, model="=C-300"), dict(wear=70, model="B-200")]
        for user, row in enumerate(rows):
            action, ticket = agent.act(row, f"@{user}", explore=False)
            assert action == ("run" if user else "service")
            agent.reward(ticket, 20, applied=action)
            agent.end(user=f"@{user}")
        assert agent.status["unfamiliar"] == 2
    assert [(one["user"], one["observation.model"], one["action"]) for one in rows_of()][:2] == [
        ("'@0", "B-200", "service"),
        ("'@1", "'=C-300", "run"),
    ]
    assert relive.evaluate(start, data="run/decisions.csv").logged_return == 20


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (dict(shadow=True), "shadow needs a rule"),
        (dict(fallback=3), "fallback must be a function"),
        (dict(fallback=rule, share=2), "share must be"),
        (dict(fallback=rule, agent="ppo"), "only from its own actions"),
        (dict(log=__file__), "is there already"),
    ],
)
def test_mistakes_are_refused_before_a_run_is_made(arguments, words, tmp_path):
    with pytest.raises(relive.ReliveError, match=words):
        relive.Online(*SPACES, out="run", **arguments)
    assert not list(tmp_path.glob("run/*"))


def test_what_the_policy_cannot_take_is_the_rules_and_is_logged_as_it_was(capsys):
    rng = np.random.default_rng(0)
    table = dict(demand=rng.normal(size=100), price=rng.uniform(5, 10, 100), reward=rng.normal(size=100))
    columns = dict(observation="demand", action="price")
    start = relive.train(data=table, data_columns=columns, steps=5, progress=False, **QUIET)
    given = dict(warm_start=start, fallback=lambda row: 12.0, out="run", resume=True, **QUIET)
    with relive.Online(shadow=True, log="own.csv", **given) as agent:
        agent.go_live(1)
        for demand, applied in ((None, None), (0.0, 2.0)):
            action, ticket = agent.act({"demand": demand})
            agent.reward(ticket, 1.0, applied=applied)
            assert (action == 12) == (demand is None)
    assert "not learned from" in capsys.readouterr().err
    with relive.Online(shadow=True, **given) as agent:  # the same program, started again
        assert agent.status["mode"] == "live"
        agent.end()
    cells = [(row["observation.demand"], row["action"], row["terminated"]) for row in rows_of("own.csv")]
    assert cells == [("", "12.0", "0"), ("0.0", "2.0", "0"), ("0.0", "", "1")]
    assert load_dataset("own.csv", {}, None).summary().startswith("2 steps in 1 episode")


def test_with_nothing_learned_the_policy_starts_in_the_shadow():
    with relive.Online(*SPACES, fallback=rule, share=0.5, out="run", auto_learn=False, **QUIET) as agent:
        serve(agent, range(1999))
        assert (agent.status["mode"], agent.status["gain"]) == ("shadow", None)
        serve(agent, range(2000, 2050))
        assert agent.status["policy_actions"] > 0


@pytest.mark.parametrize(
    ("kind", "arguments", "settings"),
    [
        (Depot, dict(actions="mixed", masked=True), dict(history=2, history_actions=True)),
        (Depot, dict(actions="branches", masked=True), dict(memory="traces")),
        (Scene, dict(observation="dict", continuous=True), {}),
    ],
)
def test_both_sides_act_in_every_kind_of_space_and_the_log_judges_the_policy(kind, arguments, settings):
    start = quick_train(kind, "start", env_kwargs=arguments, **settings | dict(steps=400, validation=False))
    env, twin = kind(**arguments), relive.load(start)
    masks, returns = [None], []

    def copy_of_the_policy(observation):
        twin.reset()
        return twin.act(observation, mask=masks[0])

    given = dict(warm_start=start, fallback=copy_of_the_policy, share=0.5, auto_learn=False, report=False)
    with relive.Online(env.observation_space, env.action_space, out="run", **given) as agent:
        for user in range(30):
            (observation, info), is_over = env.reset(seed=user), False
            returns.append(0)
            while not is_over:
                masks[0] = info.get("action_mask")
                action, ticket = agent.act(observation, user, mask=masks[0])
                observation, reward, terminated, truncated, info = env.step(action)
                agent.reward(ticket, reward, applied=action)
                returns[-1], is_over = returns[-1] + reward, terminated or truncated
            agent.end(observation, user, terminated=terminated)
    assert min(agent.status["policy_actions"], agent.status["rule_actions"]) > 0 == agent.status["overridden"]
    assert relive.evaluate(start, data="run/decisions.csv").logged_return == pytest.approx(np.mean(returns), abs=1e-4)
