"""Logs as businesses keep them: text, times, blanks and ids, in CSV files, workbooks, Parquet files and data frames."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from gymnasium import spaces

import relive
from relive.core.errors import ReliveError
from relive.core.types import TERMINATED
from relive.data.load import load_dataset

NAMED = dict(observation=["model", "vibration"], action="decision", reward="profit")
COLUMNS = NAMED | dict(stream="machine", step="when")


def maintenance(machines=4, days=30, models=("A-100", "B-200", "C-300")):
    """Each day has a row for each machine."""
    rng, count = np.random.default_rng(0), machines * days
    day, machine = np.divmod(np.arange(count), machines)
    return pd.DataFrame(
        {
            "machine": [f"M-{one:03}" for one in machine],
            "when": pd.Timestamp("2024-01-03 08:30") + pd.to_timedelta(day, "D"),
            "model": np.array(models)[machine % len(models)],
            "vibration": np.where(rng.random(count) < 0.1, np.nan, rng.gamma(4, 1, count).round(2)),
            "decision": rng.choice(["run", "service", "replace"], count),
            "profit": rng.normal(800, 900, count).round(2),
        }
    )


def cell(value):
    return None if pd.isna(value) else value if isinstance(value, str) else round(float(value), 2)


def written_steps(log):
    """Returns the steps of a frame that is in order of time, worked out without relive."""
    steps = []
    for _, own in log.groupby("machine"):
        seen = [[cell(one) for one in row] for row in own[["model", "vibration"]].to_numpy()]
        steps += zip(seen, own["decision"], map(cell, own["profit"]), seen[1:], strict=False)
    return sorted(steps, key=repr)


def load(data, **columns):
    if isinstance(data, str) and "\n" in data:
        Path("log.csv").write_text(data, "utf-8")
        data = "log.csv"
    return load_dataset(data, columns, None)


def loaded_steps(data, **columns):
    dataset = load(data, **columns)
    table = dataset.spaces.naming.table

    def seen(row):
        parts = {name.replace("observation", ""): values[row] for name, values in dataset.observation.items()}
        return list(map(cell, table.row(parts)))

    steps = [
        (seen(row - 1), table.label(dataset.action[""][row]), cell(dataset.reward[row]), seen(row))
        for row in np.flatnonzero(dataset.is_step)
    ]
    return sorted(steps, key=repr)


def pairs(data, **columns):
    return [(before[0], after[0]) for before, _, _, after in loaded_steps(data, **columns)]


def refusal(data, **columns):
    with pytest.raises(ReliveError) as raised:
        load(data, **columns)
    return str(raised.value)


@pytest.mark.parametrize("place", [0, 3, 6])
@pytest.mark.parametrize("row", [5, 101, 2990])
def test_an_unclosed_quote_in_an_unused_column_is_named_with_its_row(place, row):
    log = maintenance(days=750)
    log.insert(place, "remark", ["QUOTE" if i + 2 == row else "fine" for i in range(len(log))])
    message = refusal(log.to_csv(index=False).replace("QUOTE", '"5 inch pipe'), **COLUMNS)
    assert f"row {row:,}" in message
    assert "quote" in message


@pytest.mark.parametrize(("encoding", "users"), [("cp1251", ("Анна", "Иван")), ("cp1252", ("René", "Renè"))])
def test_users_in_an_older_encoding_stay_apart(encoding, users):
    rows = [f"{users[i % 2]},{i},0,1" for i in range(6)]
    Path("old.csv").write_bytes("\n".join(["user,obs,action,reward", *rows]).encode(encoding))
    assert pairs("old.csv") == [(0, 2), (1, 3), (2, 4), (3, 5)]


@pytest.mark.parametrize(
    ("encoding", "models"),
    [
        ("utf-8", ("Größe C", "\x1b[32mGröße D\x1b[0m")), ("utf-8", ("5 µm", "ÅÄÖ ±½")), ("utf-8-sig", ("Größe", "泵")),
        ("utf-16", ("Größe", "泵")), ("cp1252", ("Größe C", "Kühler")), ("cp1252", ("Pompe à eau", "Modèle léger")),
        ("cp1251", ("Насос", "Компрессор")), ("cp1251", ("Анна", "Иван")), ("cp1252", ("René", "Renè")),
        ("cp1252", ("Cañón", "Válvula")),
    ],
)  # fmt: skip
def test_labels_keep_their_letters(encoding, models):
    log = maintenance(models=models)
    log.to_csv("log.csv", index=False, encoding=encoding)
    assert loaded_steps("log.csv", **COLUMNS) == written_steps(log)


@pytest.mark.parametrize(("encoding", "models"), [("cp1250", ("Łożysko", "Měřič")), ("cp932", ("ポンプ", "圧縮機"))])
def test_a_guessed_encoding_is_reported_and_can_be_named(encoding, models):
    log = maintenance(models=models)
    log.to_csv("log.csv", index=False, encoding=encoding)
    assert "Its text was read as" in load("log.csv", **COLUMNS).notes[0]
    assert loaded_steps("log.csv", **COLUMNS, encoding=encoding) == written_steps(log)
    assert "not text in klingon" in refusal("log.csv", **COLUMNS, encoding="klingon")


DATES = [
    "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M+02:00", "%Y/%m/%d", "%d/%m/%Y %H:%M", "%m/%d/%Y",
    "%m/%d/%Y %I:%M %p", "%d.%m.%Y", "%d.%m.%y %H:%M", "%m/%d/%y", "%d-%m-%Y", "%d %b %Y", "%d-%b-%y", "%B %d, %Y",
    "%a, %d %b %Y %H:%M:%S GMT", "%Y%m%d", "%d/%m/%Y, %H:%M:%S", "%Y.%m.%d",
]  # fmt: skip


@pytest.mark.parametrize("columns", [NAMED, COLUMNS], ids=["found", "named"])
@pytest.mark.parametrize("spelling", DATES)
def test_rows_are_sorted_by_time_in_any_usual_spelling(spelling, columns):
    log = maintenance(days=45)
    saved = log.assign(when=log["when"].dt.strftime(spelling))
    for rows in (saved[::-1], saved.sample(frac=1, random_state=0)):
        assert loaded_steps(rows.to_csv(index=False), **columns) == written_steps(log)


def test_a_spreadsheets_day_numbers_are_times():
    log = maintenance().query("when.dt.day_of_week < 5")
    saved = log.assign(when=(log["when"] - pd.Timestamp("1899-12-30")).dt.days)
    assert loaded_steps(saved[::-1].to_csv(index=False), **COLUMNS) == written_steps(log)


@pytest.mark.parametrize("columns", [NAMED, COLUMNS], ids=["found", "named"])
def test_an_ambiguous_day_and_month_is_refused_until_settled(columns):
    log = maintenance(days=9)
    text = log[::-1].to_csv(index=False, date_format="%d/%m/%Y")
    assert "day first or its month" in refusal(text, **columns)
    assert loaded_steps(text, **columns, day_first=True) == written_steps(log)


def test_ambiguous_dates_under_any_name_are_asked_about_only_if_they_may_run_backwards():
    log, columns = maintenance(days=9), NAMED | dict(stream="machine")
    saved = log.rename(columns={"when": "inspected"})
    forwards, backwards = (rows.to_csv(index=False, date_format="%d/%m/%Y") for rows in (saved, saved[::-1]))
    assert loaded_steps(forwards, **columns) == written_steps(log)
    assert "day first or its month" in refusal(backwards, **columns)
    assert loaded_steps(backwards, **columns, day_first=True) == written_steps(log)


@pytest.mark.parametrize(("last", "doubt"), [("01/02/2024", "day first or its month"), ("31/31/2024", "in some rows")])
def test_dates_that_a_log_can_do_without_are_left_out_with_a_note(last, doubt):
    rows = [f"{date},{i},0,1,{i + 1}" for i, date in enumerate(["03/02/2024", "02/02/2024", last])]
    notes = " ".join(load("\n".join(["date,obs,action,reward,next_obs", *rows])).notes)
    assert "not sorted by 'date'" in notes
    assert doubt in notes


def test_dates_in_two_spellings_are_read_unless_a_spreadsheet_swapped_some():
    log = maintenance()
    texts = log["when"].dt.strftime("%d/%m/%Y %H:%M")
    mixed = texts.where(log.index % 8 < 4, log["when"].astype(str))
    assert loaded_steps(log.assign(when=mixed).to_csv(), **COLUMNS) == written_steps(log)
    swapped = texts.where(log["when"].dt.day > 12, log["when"].dt.strftime("%Y-%d-%m %H:%M"))
    assert "swapped days and months" in refusal(log.assign(when=swapped).to_csv(), **COLUMNS)


def test_episodes_that_go_over_the_same_days_are_not_shuffled_together():
    rows = [f"2024-01-{13 + i % 3},{i},0,1,{int(i % 3 == 2)}" for i in range(6)]
    text = "\n".join(["date,obs,action,reward,done", *rows])
    assert pairs(text) == [(0, 1), (1, 2), (2, 2), (3, 4), (4, 5), (5, 5)]


@pytest.mark.parametrize("dates", [("01/02/2024",) * 3, ("2024-01-01", "", "2024-01-03")])
def test_a_programs_log_opens_whatever_its_dates(dates):
    rows = [f"{date},{i},0,1,{int(i == 2)}" for i, date in enumerate(dates)]
    assert pairs("\n".join(["date,obs,action,reward,done", *rows])) == [(0, 1), (1, 2), (2, 2)]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        (b"time", [b"6", b"5", b"4", b"3", b"2", b"1"]),
        (b"timestamp", [b"2024-01-01 00:00:%02d" % second for second in (0, 1, 2, 3, 4, 30)]),
        (b"level_id", [b"1", b"1", b"2", b"2", b"1", b"1"]),
        (b"session_id", [b"1", b"2", b"3", b"4", b"5", b"6"]),
        (b"remark", [b"caf\xe9", b"\x81\x98\x90\xff", b' "a, b"', b'5" pipe', b'"{\n1,2,3,4,5\n}"', b""]),
    ],
)
def test_another_column_leaves_a_programs_episodes_as_they_are(name, cells):
    rows = [b"%d,0,1,%d,%s" % (i, i % 2, one) for i, one in enumerate(cells)]
    Path("log.csv").write_bytes(b"\n".join([b"\xef\xbb\xbfobs,action,reward,done," + name, *rows]))
    assert pairs("log.csv") == [(0, 1), (1, 1), (2, 3), (3, 3), (4, 5), (5, 5)]


def test_nan_in_a_last_observations_row_is_no_action():
    dataset = load("obs,action,reward\n1,0,1\n2,1,1\n3,nan,nan\n")
    assert dataset.spaces.action_space == spaces.Discrete(2)


def test_interleaved_machines_are_kept_apart_or_their_column_is_named():
    log = maintenance(machines=150, days=8)
    saved = log.rename(columns={"machine": "machine_id"})
    assert loaded_steps(saved.to_csv(index=False), **NAMED) == written_steps(log)
    assert loaded_steps(saved.drop(columns="when").to_csv(index=False), **NAMED) == written_steps(log)
    untold = saved.drop(columns="when").assign(model="A-100")
    assert "told apart by 'machine_id'" in refusal(untold.to_csv(index=False), **NAMED)


@pytest.mark.parametrize("names", [{"machine": "Anlage"}, {}])
def test_one_machines_rows_after_anothers_are_not_mixed_by_their_times(names):
    log = maintenance()
    saved = log.sort_values(["machine", "when"]).rename(columns=names).drop(columns="machine", errors="ignore")
    assert loaded_steps(saved.to_csv(index=False), **NAMED) == written_steps(log)


def test_a_value_or_a_probability_never_joins_the_observation_or_the_action():
    dataset = load("state_0,state_1,state_value,action_gas,action_prob,reward,done\n1,2,9,0.5,0.25,1,1\n")
    table = dataset.spaces.naming.table
    assert [one.name for one in (*table.inputs, *table.actions)] == ["state_0", "state_1", "action_gas"]
    assert "'state_age' may or may not" in refusal("state_0,state_age,action,reward,done\n1,2,0,1,1\n")


@pytest.mark.parametrize("delimiter", ",;")
def test_a_mark_that_may_separate_thousands_is_refused_until_settled(delimiter):
    text = "obs,action,reward,done\n1,0,1.200,1\n2,1,980,1\n".replace(",", delimiter)
    assert "'1.200' in row 2, column 'reward', could be a decimal or a number of thousands" in refusal(text)
    assert [step[2] for step in loaded_steps(text, decimal=",")] == [1200, 980]
    assert [step[2] for step in loaded_steps(text, decimal=".")] == [1.2, 980]


def test_a_list_with_decimal_commas():
    dataset = load("obs;action;reward;done\n[0,5 1,5];0;1;1\n")
    assert dataset.observation["observation"][0].tolist() == [0.5, 1.5]


def test_text_states_and_actions_are_categories():
    text = "State,Action,Reward,NextState\nroom0,forward,0,room1\nroom1,wait,0,room1\nroom1,forward,1,room2\n"
    assert loaded_steps(text) == [
        (["room0"], "forward", 0, ["room1"]), (["room1"], "forward", 1, ["room2"]), (["room1"], "wait", 0, ["room1"]),
    ]  # fmt: skip


def test_a_few_amounts_are_as_many_actions():
    log = maintenance()
    log["decision"] = log["decision"].map({"run": 0, "service": 50, "replace": 200})
    assert load(log.to_csv(), **COLUMNS).spaces.action_space == spaces.Discrete(3)
    assert loaded_steps("log.csv", **COLUMNS) == written_steps(log)


@pytest.mark.parametrize("blank", ["", "NA", "n/a", "NULL", "-", "#DIV/0!"])
def test_a_blank_reading_is_a_missing_value(blank):
    log = maintenance()
    assert loaded_steps(log.to_csv(na_rep=blank), **COLUMNS) == written_steps(log)


def test_one_decision_for_each_user_gives_episodes_of_one_step():
    dataset = load("\n".join(["user_id,obs,action,reward", *(f"u{i},{i},{i % 2},{i}" for i in range(20))]))
    assert dataset.flags[dataset.is_step].tolist() == [TERMINATED] * 20
    assert dataset.reward[dataset.is_step].tolist() == list(range(20))


def test_remarks_and_categories_are_not_taken_for_totals_or_lists():
    log = maintenance(models=("good", "[unknown]", "average")).assign(remark="")
    log.loc[len(log) - 1, "remark"] = "total failure"
    assert loaded_steps(log.to_csv(index=False), **COLUMNS) == written_steps(log)


def report_rows(log):
    """Returns a log as a report has it, with a title, units, each machine's subtotal, a total and a note."""
    rows = [["Maintenance report"], [], list(log.columns), [None, None, None, "mm/s", None, "EUR"]]
    for name, own in log.groupby("machine"):
        rows += [[None if pd.isna(one) else one for one in row] for row in own.to_numpy()]
        rows += [[f"{name} Total", None, None, None, None, own["profit"].sum()]]
    return [*rows, [], ["Grand Total", None, None, None, None, log["profit"].sum()], ["Printed by the plant office"]]


def save_workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("log.xlsx")
    return "log.xlsx"


def test_a_report_in_a_workbook():
    log = maintenance()
    path = save_workbook(Notes=[["Ask the plant office"]], Log=report_rows(log))
    assert loaded_steps(path, **COLUMNS) == loaded_steps(path, **NAMED) == written_steps(log)


@pytest.mark.parametrize("is_european", [False, True])
def test_a_report_in_a_csv_file_with_accountants_numbers(is_european):
    def shown(value):
        if not isinstance(value, float):
            return value.strftime("%d.%m.%Y" if is_european else "%m/%d/%Y") if hasattr(value, "year") else value
        text = f"{abs(value):,.2f}"
        text = text.translate(str.maketrans(",.", ".,")) + " €" if is_european else f"${text}"
        return f"({text})" if value < 0 else text

    log = maintenance()
    rows = pd.DataFrame([[*map(shown, row), *[None] * (6 - len(row))] for row in report_rows(log)])
    text = rows.to_csv(index=False, header=False, sep=";" if is_european else ",")
    assert loaded_steps(text, **COLUMNS) == written_steps(log)


def test_two_sheets_that_could_be_the_log_need_a_choice():
    first, second = maintenance(), maintenance(machines=2)
    path = save_workbook(North=report_rows(first), South=report_rows(second))
    assert "'North' and 'South'" in refusal(path, **COLUMNS)
    assert loaded_steps(path, **COLUMNS, sheet="South") == written_steps(second)


def test_a_workbooks_fractions_among_labels_are_as_it_shows_them():
    path = save_workbook(Log=[["obs", "action", "reward", "done"], [1, "none", 1.234, True], [2, 0.5, 980, True]])
    assert [step[1:3] for step in loaded_steps(path)] == [("none", 1.23), ("0.5", 980)]


FRAMES = {
    "plain": lambda log: log,
    "objects": lambda log: log.astype(object),
    "nullable": lambda log: log.convert_dtypes(),
    "arrow": lambda log: log.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda log: log.astype(dict.fromkeys(("machine", "model", "decision"), "category")),
    "indexed": lambda log: log.set_index(["machine", "when"]),
    "time zone": lambda log: log.assign(when=log["when"].dt.tz_localize("Europe/Berlin")),
    "days": lambda log: log.assign(when=[datetime.date(*one.timetuple()[:3]) for one in log["when"]]),
    "long ids": lambda log: log.assign(machine=(2**60 + log["machine"].str[2:].astype("int64")).astype("Int64")),
}


@pytest.mark.parametrize("change", FRAMES.values(), ids=FRAMES)
def test_data_frames_and_parquet_files(change):
    log = maintenance()
    frame = change(log.sample(frac=1, random_state=0))
    frame.to_parquet("log.parquet")
    for data in (frame, "log.parquet"):
        assert loaded_steps(data, **COLUMNS) == written_steps(log)
        assert loaded_steps(data, **NAMED) == written_steps(log)


def trained(log, **columns):
    return relive.train(data=log, data_columns=COLUMNS | columns, steps=300, threads=1, progress=False)


def exported_actions(run, rows):
    import onnxruntime

    relive.export(run, out="policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    feeds = {"model": rows["model"].to_numpy(object), "vibration": rows["vibration"].to_numpy(float)}
    return dict(zip((one.name for one in session.get_outputs()), session.run(None, feeds), strict=True))


def rewarded_for_care(actions):
    """Returns a log in which the best action is the second for a B-200, the third for a blank, and else the first."""
    log = maintenance(machines=30, days=40)
    best = np.where(log["vibration"].isna(), 2, log["model"] == "B-200")
    taken = np.random.default_rng(1).integers(3, size=len(log))
    return log.assign(decision=np.array(actions)[taken], profit=(taken == best) * 1.0, done=True)


ROWS = pd.DataFrame(
    {"vibration": [4.0, 4.0, np.nan, 4.0], "extra": 0, "model": ["A-100", "B-200", "C-300", "Z-900"]},
    index=[7, 5, 3, 1],
)


@pytest.mark.filterwarnings("ignore:.*model")
@pytest.mark.parametrize("actions", [("run", "service", "replace"), (0, 50, 200)])
def test_act_act_batch_and_the_export_agree(actions):
    run = trained(rewarded_for_care(actions))
    with pytest.warns(Warning, match="model"):
        one_by_one = [run.policy.act(row) for row in ROWS.to_dict("records")]
    assert one_by_one[:3] == list(actions)
    assert [run.policy.act(row) for _, row in ROWS.iterrows()] == one_by_one
    assert run.policy.act_batch(ROWS).to_dict() == dict(zip(ROWS.index, one_by_one, strict=True))
    assert exported_actions(run, ROWS)["action"].tolist() == one_by_one


@pytest.mark.filterwarnings("ignore:.*model")
@pytest.mark.parametrize("values", [("day", "night"), (0, 50, 200), (0.5, 1.25, 2.75)])
def test_they_agree_on_several_action_columns(values):
    log = rewarded_for_care(("run", "service", "replace"))
    run = trained(log.assign(extent=np.random.default_rng(2).choice(values, len(log))), action=["extent", "decision"])
    one_by_one = pd.DataFrame([run.policy.act(row) for row in ROWS.to_dict("records")])
    batch, exported = run.policy.act_batch(ROWS), exported_actions(run, ROWS)
    assert set(one_by_one["decision"]) <= set(log["decision"])
    for name in ("extent", "decision"):
        wanted = pytest.approx(one_by_one[name].tolist(), abs=1e-4)
        assert batch[name].tolist() == wanted
        assert exported[f"action.{name}"].tolist() == wanted


def test_a_row_of_numbers_with_its_columns_in_another_order_is_read_by_name():
    rng = np.random.default_rng(0)
    log = pd.DataFrame(
        {"heat": rng.normal(size=900), "load": rng.normal(size=900), "action": rng.integers(2, size=900)}
    )
    log = log.assign(reward=1.0 * (log["action"] == (log["heat"] > log["load"])), done=True)
    columns = dict(observation=["heat", "load"])
    policy = relive.train(data=log, data_columns=columns, steps=300, threads=1, progress=False).policy
    rows = pd.DataFrame({"load": [-1.0, 1.0], "heat": [1.0, -1.0]})
    assert [policy.act(rows.iloc[0]), policy.act(rows.iloc[[1]])] == policy.act_batch(rows).tolist() == [1, 0]
