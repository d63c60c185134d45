"""Finding a local model's GGUF file: on disk, in a hub repository, or by converting the demo model once."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sayso.core.errors import ConfigError, ModelError, SaysoError, extra, nearest

DEMO = "granite-350m"
DEMO_REPOSITORY = "ibm-granite/granite-4.0-350m"
QUANTIZATIONS = ("Q4_K_M", "Q8_0")
"""The order of preference, for a repository that has several files."""

_SHARD = r"-\d{5}-of-\d{5}(?=\.gguf$)"


def refuse_old_demo(model: str) -> None:
    """Raise ConfigError, with the new name, for the demo model of Sayso 0.1.0."""
    if model == "smollm2-360m":
        raise ConfigError(f"local:{model} is no longer the demo model. Write local:{DEMO} in its place.")


def find_weights(model: str) -> Path:
    """Return the GGUF file that the name after `local:` stands for, downloading it if necessary."""
    if model == DEMO:
        return _demo()
    path = Path(model).expanduser()
    if path.is_file():
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise ConfigError(f"local:{model} is not a GGUF file.")
        return path.resolve()
    found = re.fullmatch(r"(\w[\w.-]*/[\w.-]+)(?::(.+))?", model)
    if found and not found[1].lower().endswith(".gguf"):
        return _from_hub(found[1], found[2])
    raise ConfigError(
        f"local:{model} names no file. After local: write {DEMO}, the path of a GGUF file, "
        f"or a hub repository as OWNER/NAME.{nearest(model, [DEMO])}"
    )


def choose_files(repository: str, files: Sequence[str], wanted: str | None) -> list[str]:
    """Return the GGUF file, or all of its shards, whose name ends in the wanted quantization or file name."""
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        if file.endswith(".gguf") and "mmproj" not in file.lower():
            models.setdefault(re.sub(_SHARD, "", file), []).append(file)
    if not models:
        raise ConfigError(f"The repository {repository} has no GGUF file. Look for one whose name ends in -GGUF.")
    for word in [wanted] if wanted else [*QUANTIZATIONS, ".gguf"]:
        ending = word.lower().removesuffix(".gguf") + ".gguf"
        fitting = [name for name in models if name.lower().endswith(ending)]
        fitting = [name for name in fitting if not name[: -len(ending)][-1:].isalnum()] or fitting
        if len(fitting) == 1:
            return models[fitting[0]]
    raise ConfigError(f"Choose one file of {repository}, as local:{repository}:FILE. It has {', '.join(models)}.")


def _from_hub(repository: str, wanted: str | None) -> Path:
    with _fetching(repository):
        import huggingface_hub as hub

        try:
            files = hub.list_repo_files(repository)
        except Exception:  # without a network, an earlier download will do
            if not (files := _downloaded(repository)):
                raise
        shards = [Path(hub.hf_hub_download(repository, file)) for file in choose_files(repository, files, wanted)]
        return shards[0]  # llama.cpp finds the others beside it


def _downloaded(repository: str) -> list[str]:
    from huggingface_hub.constants import HF_HUB_CACHE

    snapshots = Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots")
    return list({"/".join(file.relative_to(snapshots).parts[1:]) for file in snapshots.rglob("*.gguf")})


def _demo() -> Path:
    import platformdirs

    target = platformdirs.user_cache_path("sayso", appauthor=False) / "models" / f"{DEMO}-q8_0.gguf"
    if target.exists():
        return target
    with _fetching(DEMO_REPOSITORY):
        from filelock import FileLock
        from huggingface_hub import hf_hub_download

        from sayso.models.convert import SOURCE_FILES, convert

        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):
            if not target.exists():
                print(f"Fetching {DEMO_REPOSITORY} (710 MB) and converting it. This happens once.", file=sys.stderr)
                files = [Path(hf_hub_download(DEMO_REPOSITORY, name)) for name in SOURCE_FILES]
                unfinished = target.with_suffix(".part")
                convert(*files, target=unfinished)
                unfinished.replace(target)
    return target


@contextmanager
def _fetching(repository: str) -> Iterator[None]:
    try:
        with extra("local"):
            yield
    except SaysoError:
        raise
    except Exception as error:  # the hub's errors, and those of its HTTP clients, have no common base
        raise ModelError(f"Cannot fetch the model {repository}: {' '.join(str(error).split())}") from None
