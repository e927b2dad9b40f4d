from dataclasses import dataclass

from .queries import Lrp


@dataclass(frozen=True)
class NameChase(Lrp):
    pass
