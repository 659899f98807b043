"""Studies (variants x seeds), significance estimates, reports, plots and checkpoint averaging."""
