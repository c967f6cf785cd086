"""An assessment as one page."""
