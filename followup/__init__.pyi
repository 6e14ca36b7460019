from .commands import ablate as ablate
from .commands import train_followup as train_followup
from .evaluation.command import evaluate as evaluate
from .in_memory import fit_followup as fit_followup
from .loading import load as load
from .maps import scramble as scramble
from .networks import FollowUpNet as FollowUpNet
from .permutations import permutation as permutation
