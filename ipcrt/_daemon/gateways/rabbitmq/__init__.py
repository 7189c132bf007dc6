"""Carries replicated queues to and from RabbitMQ's quorum queues."""
