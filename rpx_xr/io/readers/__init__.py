"""A thin reader for each format. Each yields batches of rows and knows nothing of cells."""
