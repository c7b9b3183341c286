"""Learning under concept drift by minimum description length (Murena et al. 2017)."""
