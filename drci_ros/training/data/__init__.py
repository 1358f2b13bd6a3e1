"""The data pipeline: from labelled clips to batches of augmented template and search crops."""
