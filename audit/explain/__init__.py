"""Why a workload has its count, at a moment or over a period."""
