"""A made-up plant that stands in for the real one, and its crew's rule. It writes the crew's log as a spreadsheet:

python examples/maintenance/plant.py
"""

import numpy as np
import pandas as pd

WEAR_RATES = {"A-100": 0.45, "B-200": 0.8}


class Machine:
    """It wears as it runs, and then earns less and may break down. A service costs most of a week."""

    def __init__(self, rng):
        self.rng = rng
        self.model = str(rng.choice(list(WEAR_RATES)))
        self.wear = rng.uniform(0, 4)

    def reading(self):
        """Returns a row as the plant's system has it. The sensor is sometimes silent."""
        vibration = round(2 + self.wear + self.rng.normal(0, 0.2), 2)
        return {"model": self.model, "vibration": None if self.rng.random() < 0.02 else vibration}

    def week(self, decision):
        """Returns the week's profit."""
        if decision == "service":
            self.wear = 0
            return -100.0
        if self.rng.random() < 0.4 * (self.wear / 10) ** 3:
            self.wear = 0
            return -2000.0
        self.wear += self.rng.exponential(WEAR_RATES[self.model])
        return round(520 - 25 * self.wear + self.rng.normal(0, 30), 2)


def crew(row):
    """The rule in the crew's handbook."""
    return "service" if (row["vibration"] or 0) > 10 else "run"


def write_log(path, machines=400, weeks=52):
    """The crew does not always go by its handbook, which is what lets a log show something better."""
    rng, rows = np.random.default_rng(0), []
    fleet = {f"M{number:03}": Machine(rng) for number in range(machines)}
    for monday in pd.date_range("2025-01-06", periods=weeks, freq="7D"):
        for name, machine in fleet.items():
            row = machine.reading()
            decision = "service" if rng.random() < 0.06 else "run" if rng.random() < 0.25 else crew(row)
            rows.append(
                {"when": monday, "machine": name, **row, "decision": decision, "profit": machine.week(decision)}
            )
    pd.DataFrame(rows[::-1]).to_csv(path, index=False, sep=";", decimal=",", date_format="%d.%m.%Y")


if __name__ == "__main__":
    write_log("maintenance.csv")
    print("Wrote maintenance.csv.")
