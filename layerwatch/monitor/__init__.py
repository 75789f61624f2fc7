"""The job: encoder, profile, scorer and watcher."""
