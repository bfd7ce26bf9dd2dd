"""Every workload of compare.py, in the order of a whole run.

Those that restart the shared nodes, and so cost Kafka its compiled code, come after all that need
it. The large logs come last, because they push everything else out of memory.
"""

from rig import Workload

from . import fetch, growth, latency, log_size, outside, produce, restarts, shards, tls

WORKLOADS: dict[str, Workload] = {
    **produce.WORKLOADS,
    **fetch.WORKLOADS,
    **outside.WORKLOADS,
    "tls": tls.in_and_out,
    **latency.WORKLOADS,
    "cores": shards.cores,
    **growth.WORKLOADS,
    "shards": shards.shards,
    "epoll": produce.under_epoll,
    **restarts.WORKLOADS,
    "replicated-16k": produce.replicated,
    **log_size.WORKLOADS,
}
