"""Reading load from pods."""
