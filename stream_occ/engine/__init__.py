"""A batch of records in, events out: keyed models and alert rules. No I/O and no clock."""
