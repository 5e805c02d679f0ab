"""Writes weather.csv: three made-up winters, hour by hour. The last is colder, and its power dearer.

python examples/heating/make_weather.py
"""

import csv
from pathlib import Path

import numpy as np

WEEKS = 12
YEARS = {2022: (5.0, 1.0), 2023: (4.0, 1.05), 2024: (2.5, 1.2)}  # the mean temperature, and a factor on prices


def winter(year, mean, dearness):
    rng, front, cloud = np.random.default_rng(year), 0.0, 0.0
    for time in range(WEEKS * 168):
        hour = time % 24
        front += -front / 60 + rng.normal(0, 0.6)
        cloud += -cloud / 30 + rng.normal(0, 0.25)
        outside = mean + front + 3 * np.sin((hour - 9) * np.pi / 12)
        sun = max(0, np.sin((hour - 8) * np.pi / 8)) / (1 + np.exp(cloud)) if 8 <= hour <= 16 else 0
        tariff = 0.12 if hour < 6 or hour >= 22 else 0.45 if 16 <= hour < 20 else 0.26
        price = dearness * tariff * (1 - 0.015 * front + rng.normal(0, 0.04))
        yield year, hour, f"{outside:.1f}", f"{sun:.2f}", f"{price:.3f}"


if __name__ == "__main__":
    with Path(__file__).with_name("weather.csv").open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["year", "hour", "outside", "sun", "price"])
        for year, (mean, dearness) in YEARS.items():
            table.writerows(winter(year, mean, dearness))
