"""The settings of a model. They need no JAX, so a recipe can be read without it."""

from dataclasses import dataclass
from typing import Literal

from tfrl.bounds import Bounded, Count, Natural, Positive, Seconds
from tfrl.errors import InputError

TINY = "tiny-random"
"""The name of a small random model that needs no download."""
GPU_SHARE = 0.92
"""How much of a GPU's memory the commands take."""
Dtype = Literal["float32", "bfloat16"]
Precision = Literal["auto", "float32", "mixed"]
LORA_TARGETS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
# The matrices of linear attention, each with the targets that stand for it. Its query, key and value are one matrix.
_LINEAR_TARGETS = {"in_proj_qkv": ("q_proj", "k_proj", "v_proj"), "in_proj_z": ("q_proj",), "out_proj": ("o_proj",)}


@dataclass(frozen=True)
class Lora(Bounded):
    """Low-rank adapters (Hu et al., 2021): each target's matrix becomes `W + alpha / rank * A @ B`."""

    rank: Count = 16  # The inner size of `A @ B`.
    alpha: Positive = 32.0  # Divided by the rank, it scales `A @ B`.
    targets: tuple[str, ...] = LORA_TARGETS  # The matrices of each layer, and each expert, that get an adapter.

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.targets or not set(self.targets) <= set(LORA_TARGETS):
            raise InputError(f"LoRA's targets must be some of {', '.join(LORA_TARGETS)}, not {self.targets!r}.")

    @property
    def scale(self) -> float:
        return self.alpha / self.rank

    def adapts(self, matrix: str) -> bool:
        return any(target in self.targets for target in _LINEAR_TARGETS.get(matrix, (matrix,)))


@dataclass(frozen=True)
class MeshShape(Bounded):
    """How the devices of all hosts are arranged. `sharding.AXES` says what each axis splits."""

    data: Count = 1  # Whole copies of the state, each with its own rows of a batch.
    fsdp: Natural = 0  # Shards of the state, each with its own rows. 0 takes the devices that the other two leave.
    tensor: Count = 1  # Devices of one host that share each row's heads and features.


@dataclass(frozen=True)
class Hosts(Bounded):
    """How the processes of a run find each other. On a TPU pod, and under Slurm or MPI, leave out the first three."""

    coordinator: str = ""  # ADDRESS:PORT, where the host of index 0 listens.
    count: int = 0  # How many there are.
    index: int = 0  # Which one this is, from 0.
    wait_seconds: Seconds = 7200.0  # For the slowest host's episodes.
    lost_seconds: Count = 100  # A host that is silent for this long counts as dead, which ends the others.

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.coordinator or self.count or self.index) and not (
            self.coordinator.rpartition(":")[2].isdecimal() and 0 <= self.index < self.count
        ):
            raise InputError("Give a coordinator as ADDRESS:PORT, a count, and an index from 0 up to the count.")
