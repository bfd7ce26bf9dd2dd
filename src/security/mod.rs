//! Who a caller is, and what it may do. Pure: told the time and given its random bytes.

mod principal;

pub use principal::Principal;
