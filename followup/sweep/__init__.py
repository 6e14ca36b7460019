"""Follow-ups that differ in their scramble, settings or seeds."""
