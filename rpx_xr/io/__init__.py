"""Files in and out: readers, records, combining and archives."""
