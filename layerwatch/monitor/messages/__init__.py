"""Gets the texts out of a Kafka record, and personal data out of the texts."""
