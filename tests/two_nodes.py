"""Extracts a folder on a two-node Ray cluster on loopback, and kills a worker midway."""

import fcntl
import json
import socket
import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from ray.cluster_utils import Cluster

import r3dg

SET_FLAGS, UP = 0x8914, 1
folder, dataset = map(Path, sys.argv[1:3])
if "--own-network" in sys.argv:
    fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sH22x", b"lo", UP))

node = {
    "num_cpus": 1,
    "num_gpus": 0,
    "node_ip_address": "127.0.0.1",
    "object_store_memory": 10**8,
    "include_dashboard": False,
}
cluster = Cluster(initialize_head=True, head_node_args=node)
try:
    cluster.add_node(**node)
    with ThreadPoolExecutor() as thread:
        extraction = thread.submit(
            r3dg.extract, folder, dataset, ray_address=cluster.address, cache=False, device="cpu"
        )
        while not (extraction.done() or list(dataset.glob("shards/*.json"))):
            time.sleep(0.01)
        victims = [
            p for p in psutil.Process().children(recursive=True) if "ray::_ConsumerHost" in " ".join(p.cmdline())
        ][:1]
        for victim in victims:
            victim.kill()
        failures = extraction.result().failures
    print(json.dumps({"nodes": len(cluster.list_all_nodes()), "killed": len(victims), "failures": len(failures)}))
finally:
    import ray

    ray.shutdown()
    cluster.shutdown()
