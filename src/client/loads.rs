//! Reads the counters of every live broker of a ringroad cluster.

use futures_util::{StreamExt, stream};

use super::{Address, Connection, Error, Settings, check};
use crate::balance::Reports;
use crate::types::NodeId;
use crate::wire::own::layout::BrokerLayout;
use crate::wire::own::load::{DescribeLoadRequest, DescribeLoadResponse};

const BROKERS_AT_ONCE: usize = 16;

/// One attempt at each. Returns the reports, and why the other live brokers gave none.
pub async fn read_loads(
    brokers: &[BrokerLayout],
    settings: Settings,
) -> (Reports, Vec<(NodeId, Error)>) {
    let live = brokers.iter().filter(|broker| broker.is_live);
    let reading = live.map(|broker| async move { (broker.id, read(broker, settings).await) });
    let mut readings = stream::iter(reading).buffered(BROKERS_AT_ONCE);
    let (mut reports, mut failures) = (Reports::new(), Vec::new());
    while let Some((id, reading)) = readings.next().await {
        match reading {
            Ok(report) => _ = reports.insert(id, report),
            Err(error) => failures.push((id, error)),
        }
    }
    (reports, failures)
}

async fn read(broker: &BrokerLayout, settings: Settings) -> Result<DescribeLoadResponse, Error> {
    let (host, port) = broker.address.clone().ok_or(Error::Omitted("the broker's address"))?;
    let mut connection = Connection::open(&Address { host, port }, settings).await?;
    let report = connection.call(&DescribeLoadRequest {}).await?;
    check(report.error_code, Some("this needs Describe or ClusterAction on the cluster"))?;
    // Two brokers may advertise one address.
    (report.node == broker.id).then_some(report).ok_or(Error::Omitted("the broker that was asked"))
}
