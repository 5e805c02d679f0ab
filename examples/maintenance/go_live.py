"""Takes a policy that was trained on the plant's log through shadow mode to a growing share of the machines:

python examples/maintenance/go_live.py runs/maintenance
"""

import sys

import numpy as np
from plant import Machine, crew

import relive


def quarter(agent, fleet):
    """Thirteen weeks of the plant's own loop."""
    for _ in range(13):
        answers = agent.act_many({name: machine.reading() for name, machine in fleet.items()})
        for name, (decision, ticket) in answers.items():
            agent.reward(ticket, fleet[name].week(decision), applied=decision)
    for name, machine in fleet.items():
        agent.end(machine.reading(), name)


def main(run, machines=300, out="runs/maintenance_live"):
    rng = np.random.default_rng(1)
    fleet = {f"M{number:03}": Machine(rng) for number in range(machines)}
    with relive.Online(warm_start=run, fallback=crew, shadow=True, out=out) as agent:
        quarter(agent, fleet)
        print(f"In shadow, the policy agreed with {agent.status['agreement']:.0%} of the crew's decisions.")
        for share in (0.2, 0.5):
            agent.go_live(share)
            quarter(agent, fleet)
            quarter(agent, fleet)
            status = agent.status
            if status["mode"] == "withdrawn":
                break
            low, high = status["interval"]
            print(f"On {share:.0%} of the machines it gains {status['gain']:.0f} a quarter ({low:.0f} to {high:.0f}).")
    print(f"Every decision is in {agent.run / 'decisions.csv'}.")
    return agent.status


if __name__ == "__main__":
    main(*sys.argv[1:2] or ["runs/maintenance"])
