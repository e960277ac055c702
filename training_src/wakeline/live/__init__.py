"""The loop beside a running plant, over OPC UA."""
