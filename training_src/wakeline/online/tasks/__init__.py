"""Holds simulators as the run sees them: playing episodes, recording them and measuring a policy. No torch."""
