"""What other settings would have saved, on a history that Tidebook did not record."""
