"""Reads a policy's file, and says what it is if it is something else."""

import json
import zipfile
from pathlib import Path

import safetensors

from relive.core import locked_files
from relive.core.errors import ReliveError
from relive.core.files import MALFORMED, DamagedFile
from relive.core.run_dir import RunFolder
from relive.policy.file import PolicyFile

_OUR_KINDS = {
    "model": "a model of an environment",
    "vae": "a VAE",
    "checkpoint": "a part of a checkpoint",
    "replay": "a part of a checkpoint",
    "exhibits": "what a run's report pictures",
}
_BY_SUFFIX = {
    ".toml": "a file of settings",
    ".csv": "a table",
    ".html": "a web page",
    ".json": "a JSON file",
    ".py": "Python source",
    ".pkl": "a pickle, which relive never opens",
}


def read_policy(path: Path) -> PolicyFile:
    """Returns a policy file's content. If it is another kind of file, the error says which."""
    try:
        return PolicyFile.read(locked_files.latest_content(path))
    except DamagedFile:
        if not (what := _what_it_is(path)):
            raise
    runs = [folder for folder in map(RunFolder, path.parents[:2]) if folder.is_run and folder.policy.is_file()]
    remedy = (
        f"Give the run's folder, {runs[0].given_path}." if runs else "Give a run's folder, or its policy.safetensors."
    )
    raise ReliveError(f"{path} is {what}, not a relive policy file. {remedy}")


def _what_it_is(path: Path) -> str:
    """Returns what kind of file it is, or nothing if it may be a damaged policy. Nothing is unpickled."""
    try:
        with path.open("rb") as file:
            head = file.read(64)
        if head[8:9] == b"{":
            with safetensors.safe_open(path, "np") as tensors:
                header = (tensors.metadata() or {}).get("relive")
            return _OUR_KINDS.get(json.loads(header)["kind"], "") if header else "another program's safetensors file"
        if path.suffix == ".safetensors":
            return ""
        if head[:1] == b"\x08" and head[2:10] == b"\x12\x06relive":  # ONNX begins with its version and its producer
            return "an ONNX export, made to be run by onnxruntime"
        if head[:1] == b"\x08":
            return "another program's ONNX model"
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                names = archive.namelist()
            if "_stable_baselines3_version" in names:
                return "a Stable-Baselines3 model"
            is_torch = any(name.endswith("data.pkl") for name in names)
            return "a PyTorch or Lightning checkpoint" if is_torch else "an archive"
    except (OSError, safetensors.SafetensorError, zipfile.BadZipFile, *MALFORMED):
        return ""
    return _BY_SUFFIX.get(path.suffix.lower(), "")
