//! The host of an ACL: `*`, an address, or a range in CIDR notation. Names are never looked up.

use core::net::IpAddr;

use crate::metadata::WILDCARD;

/// `host` is canonical: an IPv4 address is not in IPv6's form.
pub(super) fn admits(pattern: &str, host: IpAddr) -> bool {
    if pattern == WILDCARD {
        return true;
    }
    let Some((network, length)) = range(pattern) else {
        return pattern.parse().is_ok_and(|it: IpAddr| it.to_canonical() == host);
    };
    let common_bits = match (network, host) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        _ => return false,
    };
    common_bits >= length
}

/// As in Kafka, any text without a slash is taken, though only an address can match.
pub fn is_valid_host(pattern: &str) -> bool {
    !pattern.is_empty() && (!pattern.contains('/') || range(pattern).is_some())
}

fn range(pattern: &str) -> Option<(IpAddr, u32)> {
    let (network, length) = pattern.split_once('/')?;
    let (network, length): (IpAddr, u32) = (network.parse().ok()?, length.parse().ok()?);
    (length <= if network.is_ipv4() { 32 } else { 128 }).then_some((network, length))
}
