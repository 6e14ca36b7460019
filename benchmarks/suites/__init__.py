"""The comparisons. A suite yields rows: the work, cachetool's timing, each baseline's by name, and a note."""

from benchmarks.suites.analyses import mirc, rdms, rsa
from benchmarks.suites.datasets import data, scaling
from benchmarks.suites.interface import commands
from benchmarks.suites.networks import avx2, backbone, conditions, followups, main, wider
from benchmarks.suites.pretrained import added, brain, features, reliance

SUITES = {
    suite.__name__: suite
    for suite in (
        main,
        followups,
        conditions,
        wider,
        avx2,
        backbone,
        features,
        added,
        reliance,
        brain,
        data,
        scaling,
        rdms,
        rsa,
        mirc,
        commands,
    )
}
