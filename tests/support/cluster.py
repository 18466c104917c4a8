"""A real Ray cluster of two nodes, which keeps to loopback."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

ON_LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # else Ray finds its own address from the route to a public host
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # not a URL; Ray would still report that statistics are off
    "RAY_AUTH_MODE": "disabled",
}
_QUICK_TO_MISS_A_NODE = {"RAY_health_check_period_ms": "500", "RAY_health_check_failure_threshold": "4"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Cluster:
    """Its nodes are "head" and "second", with one CPU each. A job finds its node's name in NODE."""

    def __init__(self, folder):
        # Without this file Ray asks the clouds' metadata services where it is, even with usage statistics off.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", __file__],
            env=os.environ | ON_LOOPBACK | _QUICK_TO_MISS_A_NODE | {"HOME": str(folder), "TMPDIR": str(folder)},
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.address = self._answer()

    def replace_second_node(self):
        """Kill it without warning, and start another."""
        print(file=self._keeper.stdin, flush=True)
        self._answer()

    def stop(self):
        """Workers lead process groups of their own, but stay in the keeper's session."""
        self._keeper.communicate()
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(ProcessLookupError):
                if os.getsid(int(process.name)) == self._keeper.pid:
                    os.kill(int(process.name), signal.SIGKILL)

    def _answer(self):
        return next(line.split()[1] for line in self._keeper.stdout if line.startswith("ready "))


def _keep_nodes():
    from ray import cluster_utils

    cluster = cluster_utils.Cluster(enable_token_auth=False)

    def add(name, **options):
        os.environ["NODE"] = name
        return cluster.add_node(num_cpus=1, num_gpus=0, node_ip_address="127.0.0.1", **options)

    add("head", include_dashboard=False, no_monitor=True)
    while True:
        second = add("second")
        print("ready", cluster.address, flush=True)
        ended = not sys.stdin.readline()
        cluster.remove_node(second, allow_graceful=False)
        if ended:
            return cluster.remove_node(cluster.head_node, allow_graceful=False)


if __name__ == "__main__":
    _keep_nodes()
