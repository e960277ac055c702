"""Reads and writes plant.npz: the model of the plant that a run keeps, for fresh logs to be held against. It holds no
pickle.
"""

import io
import zipfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from wakeline.compute.delay_line import along_log
from wakeline.compute.indicators import Indicators
from wakeline.plant.model import Curves, PlantModel
from wakeline.plant.predictor import Predictor, as_tensor
from wakeline_core.errors import Refusal

_MODEL_PARTS = {"felt": "input_indices", "placed": "placed", "external": "external"}  # By their names in the file.
_INDICATORS = ("values", "categories")


class Reference(BaseModel):
    """Holds what was usual in the run's log. Lists have an entry for each state, and `units` then for each action."""

    model_config = ConfigDict(populate_by_name=True)

    format_version: Literal[1] = 1
    states: list[str]
    actions: list[str]
    period: float | None
    units: tuple[list[float], list[float]]
    trusted: tuple[list[float], list[float]]  # The lowest and the highest, standardised.
    longest_rest: list[int]
    residual: list[float] = Field(
        alias="surprise"
    )  # The deviation of what neither the model nor its own past foretold.
    is_sound: bool  # The verdict had a basis, so the model is the plant's and not the controller's.
    steps_per_episode: float
    reward_doubt: float  # Half the 90% interval of the mean reward of a step.
    reach: float
    takes_indicators: bool = Field(alias="feels_values")


@dataclass(frozen=True)
class StoredPlant:
    reference: Reference
    model: PlantModel

    def changes(self, signals: np.ndarray, follows: np.ndarray) -> np.ndarray:
        """Returns the change of each standardised state, as the members expect on average."""
        model, given = self.model, as_tensor(signals)
        inputs = model.dynamics_inputs(given).numpy()
        line = as_tensor(along_log(inputs, follows, model.dynamics.rates[:: inputs.shape[1]].double().numpy()))
        extras = model.indicators(*given.tensor_split([len(model.external)], dim=1)) if model.takes_indicators else []
        return (model.dynamics.on_rows(torch.cat([line, *extras], dim=1)).mean(0)[:, :-1] @ model.placed).numpy()

    def packed(self) -> bytes:
        model, dynamics = self.model, self.model.dynamics
        tensors = {key: getattr(model, name) for key, name in _MODEL_PARTS.items()}
        tensors |= {f.name: part for f in fields(dynamics) if isinstance(part := getattr(dynamics, f.name), Tensor)}
        tensors |= {f"network.{place}": layer for place, layer in enumerate(dynamics.networks)}
        tensors |= {f"curve.{place}": part for place, part in enumerate(model.curves or ())}
        tensors |= {
            f"{name}.{key}": part for name in _INDICATORS for key, part in getattr(model, name)._asdict().items()
        }
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        np.savez(
            buffer := io.BytesIO(),
            allow_pickle=False,
            record=np.array(self.reference.model_dump_json(by_alias=True)),
            **arrays,
        )
        return buffer.getvalue()

    @classmethod
    def load(cls, source: Path | io.BytesIO, origin: object) -> Self:
        try:
            with np.load(source, allow_pickle=False) as archive:
                reference = Reference.model_validate_json(archive["record"].item())
                own = {name: torch.from_numpy(archive[name]) for name in archive if name != "record"}
            networks, curves = ([own[name] for name in own if name.startswith(kind)] for kind in ("network.", "curve."))
            parts = own["rates"], own["weights"], own["offset"], networks, reference.reach
            values, categories = (Indicators(*(own[f"{n}.{key}"] for key in Indicators._fields)) for n in _INDICATORS)
            nothing = dict.fromkeys(("bounds", "other_units", "compared"), torch.zeros(0))
            model = PlantModel(
                dynamics=Predictor(*parts, own.get("scheduled"), own.get("limits")),
                curves=Curves(*curves) if curves else None,
                outcomes=None,
                can_end=False,
                remembers_others=False,
                takes_indicators=reference.takes_indicators,
                values=values,
                categories=categories,
                **nothing | {name: own[key] for key, name in _MODEL_PARTS.items()},
            )
        except (OSError, EOFError, KeyError, ValueError, TypeError, zipfile.BadZipFile):
            raise Refusal(
                f"{origin} is missing, damaged or from a later Wakeline. To write it, run wakeline evaluate on the "
                "run's own logs and policy, with --out as the run's folder."
            ) from None
        return cls(reference, model)
