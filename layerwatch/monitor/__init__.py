"""The monitor itself: from a Kafka record to a verdict, and from verdicts to windows and incidents."""
