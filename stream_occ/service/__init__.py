"""The Kafka service: poll loop, commits, recovery, state topic, health, logs and metrics."""
