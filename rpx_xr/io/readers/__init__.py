"""A thin reader for each format. Each yields `Batch`es and knows nothing of cells."""
