"""The client interfaces on confluent-kafka, the default library."""
