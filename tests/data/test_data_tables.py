"""Tables of offline steps, as programs and spreadsheets save them."""

import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.core.errors import ReliveError
from relive.core.types import FIRST, TERMINATED, TRUNCATED
from relive.data.infer_spaces import infer_spaces
from relive.data.load import read_data
from relive.data.match_spaces import convert_to_spaces
from relive.envs.spaces import Spaces

HEADER = "obs_0,obs_1,action,reward,next_obs_0,next_obs_1,terminated,truncated"
ROWS = ["0.5,-1,1,-1,1.5,2,0,0", "1.5,2,0,0.25,2.5,3,1,1", "7,8,2,0,9,1e-3,0,1"]
PLAIN = "\n".join([HEADER, *ROWS]) + "\n"
WANTED = [
    ([0.5, -1], 1, -1, [1.5, 2], 0),
    ([1.5, 2], 0, 0.25, [2.5, 3], TERMINATED),
    ([7, 8], 2, 0, [9, pytest.approx(1e-3)], TRUNCATED),
]
ARRAYS = dict(
    observations=[[0.5, -1], [1.5, 2], [7, 8]], actions=[1, 0, 2], rewards=[-1, 0.25, 0],
    next_observations=[[1.5, 2], [2.5, 3], [9, 1e-3]], terminals=[False, True, False], timeouts=[False, True, True],
)  # fmt: skip


def read(content, encoding="utf-8", env=None, **columns):
    if isinstance(content, str) and "\n" in content:
        Path("log.csv").write_bytes(content.encode(encoding))
        content = "log.csv"
    logged = read_data(content, columns)
    return convert_to_spaces(logged, Spaces(*env) if env else infer_spaces(logged, False))


def transitions(logged, field="observation"):
    seen, rows = logged.observation[field].tolist(), np.flatnonzero(logged.flags & FIRST == 0)
    return [(seen[i - 1], logged.action[""][i].tolist(), logged.reward[i], seen[i], logged.flags[i]) for i in rows]


def refusal(content, **options):
    with pytest.raises(ReliveError) as raised:
        read(content, **options)
    return str(raised.value)


EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")
WORDS = PLAIN.replace("0,0\n", "FALSE,False\n").replace("1,1\n", "TRUE, true\n").replace("0,1\n", "no,WAHR\n")
SPELLINGS = {
    "plain": PLAIN,
    "semicolons and decimal commas": EUROPEAN,
    "quoted decimal commas": "\n".join('"' + line.replace(";", '","') + '"' for line in EUROPEAN.splitlines()),
    "tabs": PLAIN.replace(",", "\t"),
    "title and empty rows": "Plant log, März;;\n;;;\n\n" + EUROPEAN.replace("\n1,5", "\n;;;;;;;\n\n1,5") + ";;;;;;;\n",
    "Excel's own first line": "sep=;\n" + EUROPEAN,
    "words": WORDS,
    "capitals and spaces": PLAIN.replace(HEADER, HEADER.upper().replace("_", " ")).replace(",", ", "),
    "Windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old Mac": PLAIN.replace("\n", "\r") + "\n",
    "a delimiter at each line's end": PLAIN.replace("\n", ",\n"),
    "NumPy's header": "# " + PLAIN,
    "two files joined": "\n".join([HEADER, *ROWS[:2], HEADER, ROWS[2]]),
    "pandas' index": "\n".join(f"{i or ''},{line}" for i, line in enumerate(PLAIN.splitlines())),
    "other names": PLAIN.replace(HEADER, "state[0],state[1],a,r,nextState[0],nextState[1],terminals,timeout"),
    "named parts": PLAIN.replace(HEADER, "obs_x,obs_y,act,rew,obs_x_next,obs_y_next,terminal,truncation"),
    "a true minus": PLAIN.replace("-1,", "\N{MINUS SIGN}1,"),
    "lists": "state,action,reward,next_state,terminated,truncated\n"
    '"[0.5, -1]",1,-1,[1.5 2. ],0,0\n"(1.5, 2)",0,0.25,"[2.5\n 3.]",1,1\n[7 8],2,0,[9 1e-3],0,1\n',
}  # fmt: skip


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_same_steps(text):
    logged = read(text)
    assert transitions(logged) == WANTED
    assert logged.summary() == "3 steps in 2 episodes, with a mean return of -0.375"
    assert logged.spaces.action_space == spaces.Discrete(3)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings(encoding):
    assert transitions(read(SPELLINGS["title and empty rows"], encoding)) == WANTED


def test_npz_hdf5_and_a_dict_give_the_same_steps():
    np.savez_compressed("log.npz", **ARRAYS, **{"infos/qpos": np.zeros(5)})
    with h5py.File("log.h5", "w") as file:
        file.update(ARRAYS | {"infos/qpos": np.zeros(5)})
    for data in ("log.npz", "log.h5", ARRAYS):
        assert transitions(read(data)) == WANTED
    assert read("log.h5").notes == ["Not used: 'infos/qpos'."]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("0.25", "0.25 kW", ["row 3,", "'reward'", "'0.25 kW'", "not a number"]),
        ("0.25", "", ["row 3,", "'reward'", "empty"]),
        ("0.25", "NaN", ["row 3,", "'reward'", "NaN"]),
        ("0.25", "[0.25]", ["row 2,", "other rows hold lists"]),
        ("0.25", "1_0", ["row 3,", "not a number"]),
        ("0.25", "0,25", ["row 3 has 9 cells", "8 column names"]),
        ("9,1e-3,0,1", "9", ["row 4 has 5 cells"]),
        ("1e-3,0,1", "1e-3,0,2", ["row 4,", "'truncated'", "neither true nor false"]),
        ("reward", "profit", ["no column holds the reward", "'profit'", 'data_columns={"reward": "profit"}']),
        ("obs_1,action", "state_1,action", ["both 'obs_0' and 'state_1'"]),
        ("obs_1,action", "obs_0,action", ["two columns are named 'obs_0'"]),
        ("next_obs_1", "other", ["the next one in 'next_obs_0'"]),
        (HEADER + "\n", "", ["no row names the columns"]),
        ("\n".join(ROWS), "", ["no rows"]),
    ],
)
def test_a_fault_is_named_with_its_row_column_and_cause(old, new, words):
    message = refusal(PLAIN.replace(old, new))
    assert [word for word in ["log.csv", *words] if word not in message] == [], message


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("(0.25)", -0.25), ('"1,234.5"', 1234.5), ('"1,234"', 1234), ('"(1,234.50)"', -1234.5), ("$ -", 0),
        ('"($1,234,567.5)"', -1234567.5), ("12.5-", -12.5), ("25%", 0.25), ("１２．５", 12.5), ("1'234.5", 1234.5),
    ],
)  # fmt: skip
def test_numbers_as_spreadsheets_show_them(cell, value):
    assert transitions(read(PLAIN.replace("0.25", cell)))[1][2] == value


def test_a_number_that_may_be_thousands_is_not_guessed():
    assert "'1.234' in row 2" in refusal("obs;action;reward;done\n1.234;0;1;1\n")
    assert transitions(read("obs;action;reward;done\n1.234;0;0.5;1\n"))[0][0] == [pytest.approx(1.234)]


def test_a_last_action_with_no_observation_after_it_is_used_only_if_it_terminated():
    logged = read("obs,action,reward,terminated,truncated\n1,0,1,0,0\n2,1,2,1,0\n5,0,3,0,0\n6,1,4,0,1\n8,1,5,0,0\n")
    assert transitions(logged) == [([1], 0, 1, [2], 0), ([2], 1, 2, [2], TERMINATED), ([5], 0, 3, [6], TRUNCATED)]
    assert logged.notes == ["Dropped 2 steps with no next observation and no termination."]


def test_a_row_with_only_an_observation_ends_its_episode():
    logged = read("obs,action,reward,truncated\n1,0,1,0\n2,1,2,1\n3,,,\n5,0,3,0\n6,,,\n7,1,4,0\n8,,,\n")
    assert transitions(logged) == [
        ([1], 0, 1, [2], 0), ([2], 1, 2, [3], TRUNCATED), ([5], 0, 3, [6], TRUNCATED), ([7], 1, 4, [8], TRUNCATED),
    ]  # fmt: skip


def test_interleaved_episodes_are_sorted_and_no_step_joins_across_a_missing_one():
    rows = ["b,1,21,0,0", "a,0,10,0,0", "b,0,20,0,0", "a,1,11,0,0", "a,3,13,0,0", "a,4,14,0,0", "b,2,22,0,0"]
    found = transitions(read("\n".join(["episode,step,obs,action,reward", *rows])))
    assert [(one[0], one[3]) for one in found] == [([20], [21]), ([21], [22]), ([10], [11]), ([13], [14])]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(["", "", "terminals", "timeouts"]), min_size=1, max_size=30), st.randoms())
def test_rows_in_any_order_keep_their_own_next_observations(ends, random):
    steps = [(10 * i, i % 3, i, 10 * i + (5 if end else 10), end) for i, end in enumerate(ends)]
    random.shuffle(steps)
    table = dict(zip(("obs", "action", "reward", "next_obs"), zip(*steps, strict=True), strict=False))
    table |= {name: [step[4] == name for step in steps] for name in ("terminals", "timeouts")}
    found = [(one[0][0], one[1], one[2], one[3][0], one[4] == TERMINATED) for one in transitions(read(table))]
    assert found == [(*step[:4], step[4] == "terminals") for step in steps]


def test_done_alone_counts_as_termination_and_says_so():
    logged = read("obs,action,reward,done,action_prob\n1,0,1,1,0.5\n")
    assert transitions(logged) == [([1], 0, 1, [1], TERMINATED)]
    assert "time limits" in logged.notes[0]
    assert logged.probability[logged.is_step].tolist() == [0.5]


def test_elements_go_by_number_and_columns_can_be_named():
    names = sorted(f"obs_{i}" for i in range(12))
    text = ",".join([*names, "Valve Setting,profit,done\n"]) + ",".join([name[4:] for name in names] + ["1,2,1"])
    assert transitions(read(text, action="valve setting", reward="profit"))[0][:3] == ([*range(12)], 0, 2)
    chosen = read(text, observation=["obs_7", "obs_2"], action="Valve Setting", reward="profit")
    assert transitions(chosen)[0][0] == [7, 2]
    assert "no column 'gain'" in refusal(text, reward="gain")


def test_data_takes_on_an_environments_spaces():
    seen = spaces.Dict(cell=spaces.Discrete(3, start=-1), speed=spaces.Box(-9, 9, (2,)))
    header = "obs.speed[0],obs.speed[1],obs.cell,action_0,action_1,reward,done\n"
    logged = read(
        header + "3,4,-1,7.5,-3,0,0\n5,6,1,12,-1,0,1\n",
        env=(seen, spaces.Box(np.float32([0, -3]), np.float32([10, -1]))),
    )
    assert transitions(logged, "speed")[0][:2] == ([3, 4], [0.5, -1])
    assert logged.observation["cell"].tolist() == [-1, 1, 1]
    assert "Clipped 1 action" in logged.notes[-1]

    choices = spaces.MultiDiscrete([2, 3], start=[0, -1])
    assert read(header + "3,4,0,1,0,0,1\n", env=(seen, choices)).action[""][1] == 1 * 3 + 1
    assert "in row 2, the action, [1.0, 2.0], is outside" in refusal(header + "3,4,0,1,2,0,1\n", env=(seen, choices))
    assert "in row 2, the observation's cell" in refusal(header + "3,4,0.5,1,0,0,1\n", env=(seen, choices))
    assert "in row 3, the reward, 1e+300," in refusal(PLAIN.replace("0.25", "1e300"))
    assert "has 2 numbers" in refusal(PLAIN, env=(spaces.Box(-9, 9, (4,)), spaces.Discrete(3)))


def test_masks_go_with_their_observations():
    logged = read("obs,action,reward,done,action_mask\n1,0,0,0,[1 0 1]\n2,0,0,1,[0 1 1]\n")
    assert logged.mask.tolist() == [[True, False, True], [True] * 3, [True] * 3]
    assert "In 1 step the mask forbids" in logged.notes[-1]


class Bomb:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_other_files_are_refused_and_nothing_is_unpickled():
    np.savez("objects.npz", **ARRAYS | {"actions": np.array([Bomb()] * 3)})
    np.savez("short.npz", **ARRAYS | {"actions": [1, 0]})
    np.save("one.npy", np.zeros(3))
    Path("log.pkl").write_bytes(pickle.dumps(Bomb()))
    Path("cut.npz").write_bytes(Path("short.npz").read_bytes()[:300])
    Path("cut.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(50))
    Path("empty.csv").touch()
    for name, words in [
        ("objects.npz", "never unpickles"), ("short.npz", "'actions' has 2 rows"), ("one.npy", "numpy.savez"),
        ("log.pkl", "a pickle"), ("cut.npz", "damaged"), ("cut.h5", "Cannot read cut.h5"), ("absent.csv", "not there"),
        ("empty.csv", "no row names"), (".", "no data set"),
    ]:  # fmt: skip
        assert words in refusal(name)
    assert not Path("unpickled").exists()


def pairs(text):
    return [(one[0], one[3], one[4]) for one in transitions(read(text))]


@pytest.mark.parametrize("names", ["obs_x1,obs_y1,obs_x2,obs_y2", "obs_x_1,obs_y_1,obs_x_2,obs_y_2"])
def test_named_elements_keep_the_files_order(names):
    assert pairs(f"{names},action,reward,done\n1,2,3,4,0,0,1\n")[0][0] == [1, 2, 3, 4]


@pytest.mark.parametrize("names", ["s_0,s_next_0", "s0,s0_next", "obs,obs2", "o,next_o", "S,S'", "PK,obs,new_state"])
def test_the_next_observation_never_joins_the_observation(names):
    assert pairs(f"{names},a,r\n{'9,' * ('PK' in names)}1,2,0,0\n") == [([1], [2], TRUNCATED)]


def test_mixed_rows_of_several_users_are_kept_apart_or_refused():
    rows = "0,a,10,0,0\n0,b,50,0,0\n1,a,11,0,0\n1,b,51,0,0\n"
    assert pairs(f"step,user,obs,action,reward\n{rows}") == [([10], [11], TRUNCATED), ([50], [51], TRUNCATED)]
    assert "row 5, column 'step' repeats" in refusal(f"step,plant,obs,action,reward\n{rows}")


def test_only_a_column_that_is_plainly_the_step_sorts_the_rows():
    rows = "2,30,0,0\n0,10,0,0\n1,20,0,0\n"
    assert [pair[:2] for pair in pairs(f"step,obs,action,reward\n{rows}")] == [([10], [20]), ([20], [30])]
    assert [pair[:2] for pair in pairs(f"T,obs,action,reward\n{rows}")] == [([30], [10]), ([10], [20])]


def test_a_flag_on_the_last_observations_row_ends_the_step_before():
    wanted = [([1], [2], 0), ([2], [3], TERMINATED)]
    assert pairs("obs,action,reward,terminated\n1,0,1,0\n2,1,1,0\n3,,,1\n") == wanted
    assert pairs("obs,action,reward,is_first,is_last,is_terminal\n1,0,1,1,0,0\n2,1,1,0,0,0\n3,0,0,0,1,1\n") == wanted


def test_inferred_actions_start_at_the_lowest_and_those_never_shown_are_counted():
    logged = read("obs,action,reward,terminated\n0,1,0,1\n0,4,0,1\n")
    assert logged.spaces.action_space == spaces.Discrete(4, start=1)
    assert logged.notes == ["It never shows 2 of the 4 actions."]
