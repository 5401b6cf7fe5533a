//! Which hosts and addresses a pod may reach.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr},
    sync::LazyLock,
};

use ipnet::IpNet;

/// A host, in lower case and with no brackets or trailing dot, and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub host: String,
    pub port: u16,
}

impl Destination {
    pub fn new(host: &str, port: u16) -> Self {
        Self { host: host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase(), port }
    }

    pub fn of(url: &url::Url) -> Option<Self> {
        Some(Self::new(url.host_str()?, url.port_or_known_default()?))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// The addresses that an allowed host may resolve to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// A `.domain` matched. Whoever gets a name in that domain chooses its address.
    Public,
    /// An admin named this very host.
    Any,
}

impl Reach {
    pub fn covers(self, address: IpAddr) -> bool {
        self == Self::Any || is_public(address)
    }
}

/// The widest reach that any of `entries` gives to `destination`.
pub fn reach<'a>(entries: impl IntoIterator<Item = &'a String>, destination: &Destination) -> Option<Reach> {
    entries.into_iter().filter_map(|entry| reach_of(entry.trim(), destination)).max()
}

fn reach_of(entry: &str, destination: &Destination) -> Option<Reach> {
    let (name, has_port) = match entry.rsplit_once(':') {
        Some((name, port)) if name.ends_with(']') || !name.contains(':') => {
            (name, port.parse() == Ok(destination.port))
        }
        _ => (entry, matches!(destination.port, 80 | 443)),
    };
    let (name, host) = (Destination::new(name, 0).host, &destination.host);
    match name.strip_prefix('.') {
        _ if !has_port => None,
        None => (name == *host).then_some(Reach::Any),
        Some(_) if host.parse::<IpAddr>().is_ok() => None,
        Some(domain) => (host == domain || host.ends_with(&name)).then_some(Reach::Public),
    }
}

/// The ranges that IANA lists as not globally reachable, and those that tunnel to an IPv4 address.
static SPECIAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 \
     192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
     ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20"
        .split(' ')
        .map(|range| range.parse().expect("the ranges are well formed"))
        .collect()
});

fn is_public(address: IpAddr) -> bool {
    let address = match address {
        // NAT64, through which an IPv6-only cluster reaches IPv4 hosts.
        IpAddr::V6(address) if address.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            let [.., a, b, c, d] = address.octets();
            Ipv4Addr::new(a, b, c, d).into()
        }
        address => address.to_canonical(),
    };
    !SPECIAL.iter().any(|range| range.contains(&address))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_names_a_host_or_a_domain_and_its_ports() {
        for (entry, host, port, expected) in [
            ("example.com", "Example.COM.", 443, Some(Reach::Any)),
            (" EXAMPLE.com. ", "example.com", 80, Some(Reach::Any)),
            ("example.com", "example.com", 22, None),
            ("example.com", "www.example.com", 443, None),
            ("example.com:8443", "example.com", 8443, Some(Reach::Any)),
            ("example.com:8443", "example.com", 443, None),
            (".example.com", "example.com", 443, Some(Reach::Public)),
            (".example.com:81", "a.b.example.com", 81, Some(Reach::Public)),
            (".example.com", "badexample.com", 443, None),
            (".example.com", "example.com.example.org", 443, None),
            (".0.1", "10.0.0.1", 80, None),
            ("10.0.0.1", "10.0.0.1", 80, Some(Reach::Any)),
            ("[fd00::1]:81", "[fd00::1]", 81, Some(Reach::Any)),
            ("fd00::1", "[fd00::1]", 443, Some(Reach::Any)),
            (".", "example.com", 443, None),
        ] {
            assert_eq!(reach(&[entry.to_owned()], &Destination::new(host, port)), expected, "{entry} {host}:{port}");
        }
    }

    #[test]
    fn an_exact_entry_wins_over_a_domain() {
        let entries = [".example.com".to_owned(), "db.example.com".to_owned()];
        assert_eq!(reach(&entries, &Destination::new("db.example.com", 80)), Some(Reach::Any));
    }

    #[test]
    fn a_domain_reaches_only_public_addresses() {
        let inside = "0.0.0.0 127.0.0.1 10.1.2.3 172.31.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 \
                      255.255.255.255 :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::";
        for address in inside.split(' ').map(|address| address.parse().unwrap()) {
            assert!(!Reach::Public.covers(address) && Reach::Any.covers(address), "{address}");
        }
        for address in ["1.2.3.4", "172.32.0.1", "2600::1", "::ffff:1.2.3.4", "64:ff9b::102:304"] {
            assert!(Reach::Public.covers(address.parse().unwrap()), "{address}");
        }
    }
}
