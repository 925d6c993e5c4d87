"""A real Dask cluster on loopback."""

from contextlib import contextmanager

from distributed import Client, LocalCluster


@contextmanager
def local_client(**size):
    # Other set-ups bind to all interfaces, or probe an outside address.
    with (
        LocalCluster(
            host="127.0.0.1",
            protocol="tcp://",
            processes=True,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            **size,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
