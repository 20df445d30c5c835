"""The chaos run for queues and stores. tests/power plays the same rounds on a guest whose power it cuts."""
