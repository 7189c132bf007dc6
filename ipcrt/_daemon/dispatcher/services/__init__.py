"""What is built on queues and routing: management, triggers, presence and temporary queues."""
