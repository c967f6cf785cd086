"""The record as it is: events in words, exports, and a shadow beside the live scaler."""
