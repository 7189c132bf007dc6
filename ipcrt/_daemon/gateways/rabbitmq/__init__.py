"""The gateway between replicated queues and RabbitMQ's quorum queues.

Start with worker.py: each queue has one worker, which keeps a publisher.py and a consumer.py
connected. mapping.py translates the messages.
"""
