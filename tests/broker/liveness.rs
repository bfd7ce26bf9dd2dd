//! How a cluster notices that a node has gone, and takes it back.

use crate::harness::*;

/// With these, only a closed connection can reveal a death before the test gives up.
const NO_TIMEOUTS: [&str; 2] =
    ["broker.session.timeout.ms=600000", "controller.quorum.fetch.timeout.ms=600000"];

#[test]
fn a_killed_node_is_fenced_without_any_timeout_even_if_it_was_the_active_controller() {
    let mut cluster = Cluster::start(3, &NO_TIMEOUTS);
    cluster.create_topic("t", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &[]);
    for offset in [1, 0, 0] {
        let victim = (cluster.active_controller() + offset - 1) % 3 + 1;
        cluster[victim].kill();
        cluster.await_brokers(&cluster.serving());
        (0..3).for_each(|index| assert_ne!(cluster.leader("t", index), victim));
        cluster.boot_all();
        (0..3).for_each(|index| {
            _ = cluster.await_partition("t", index, |it| it.isr_nodes.len() == 3)
        });
    }
}
