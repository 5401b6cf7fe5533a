//! Code hosts.
