from .artifacts.artifact import Artifact as Artifact
from .artifacts.artifact import Artifacts as Artifacts
from .artifacts.workspace import Workspace as Workspace
from .backbones.registry import list_layers as list_layers
from .cache.reading import CachedSplit as CachedSplit
from .cache.reading import open_cache as open_cache
from .data.downloads import fetch_data as fetch_data
from .data.registry import add_data as add_data
from .data.registry import list_data as list_data
from .data.registry import remove_data as remove_data
from .errors import CachetoolError as CachetoolError
from .errors import DamageError as DamageError
from .errors import InputError as InputError
from .experiments.commands import extract as extract
from .experiments.commands import train as train
from .feature_arrays.command import FeatureArrays as FeatureArrays
from .feature_arrays.command import features as features
from .networks.base import BaseNet as BaseNet
from .results.result import Result as Result
from .sources.loading import load_base as load_base
from .tables import Record as Record
from .tables import Table as Table
from .upkeep.listing import list_artifacts as list_artifacts
from .upkeep.listing import remove as remove
from .upkeep.pruning import prune as prune
from .upkeep.repair import verify as verify

__version__: str
