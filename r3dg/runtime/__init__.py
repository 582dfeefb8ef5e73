"""What every layer runs on: the device, the hub, networks, processes, files and progress."""
