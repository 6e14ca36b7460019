"""``measure_accuracy`` stands among the other analyses. Its code is that of ``evaluate``, in ``followup``."""

from followup.evaluation.accuracy import measure_accuracy

__all__ = ["measure_accuracy"]
