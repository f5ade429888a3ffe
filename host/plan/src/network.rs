//! The values of the network's settings.

use std::fmt;
use std::ops::RangeInclusive;

/// What a rank must know to join. It prints as dots, so that no log or error shows it.
#[derive(Clone, Eq, PartialEq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("...")
    }
}

/// A choice of interfaces by name.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Interfaces {
    names: Vec<String>,
    is_exact: bool,
    is_excluding: bool,
    /// The variable that gave it, for errors.
    pub source: &'static str,
}

impl Interfaces {
    /// Reads `[^][=]name[,name...]`: prefixes, or with `=` whole names, or with `^` all but those.
    pub fn parse(text: &str, source: &'static str) -> Option<Self> {
        let strip = |text, flag| str::strip_prefix(text, flag).map_or((false, text), |t| (true, t));
        let (is_excluding, text) = strip(text, '^');
        let (is_exact, text) = strip(text, '=');
        let names: Vec<String> = text.split(',').map(|name| name.trim().into()).collect();
        names.iter().all(|name| !name.is_empty()).then_some(Self {
            names,
            is_exact,
            is_excluding,
            source,
        })
    }

    /// The position of `interface` in the user's list, or `None` if it is not chosen.
    pub fn place(&self, interface: &str) -> Option<usize> {
        let matches =
            |name: &String| interface == name || !self.is_exact && interface.starts_with(name);
        match self.names.iter().position(matches) {
            found if self.is_excluding => found.is_none().then_some(0),
            found => found,
        }
    }
}

/// A choice of ports.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Ports(Vec<RangeInclusive<u16>>);

impl Ports {
    /// Reads ports and ranges `a-b` from 1 up, joined by commas and not overlapping.
    pub fn parse(text: &str) -> Option<Self> {
        let port = |text: &str| {
            let text = Some(text.trim()).filter(|text| !text.starts_with('+'))?;
            text.parse().ok().filter(|&port: &u16| port > 0)
        };
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            Some(port(first)?..=port(last)?).filter(|range| !range.is_empty())
        };
        let mut ranges = text.split(',').map(range).collect::<Option<Vec<_>>>()?;
        ranges.sort_by_key(|range| *range.start());
        ranges.is_sorted_by(|low, high| low.end() < high.start()).then_some(Self(ranges))
    }

    /// From the lowest up. There is at least one.
    pub fn iter(&self) -> impl Iterator<Item = u16> {
        self.0.iter().cloned().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interfaces_match_by_prefix_name_or_exclusion() {
        let places = |text| {
            ["eth0", "eth10", "lo"].map(|name| Interfaces::parse(text, "").unwrap().place(name))
        };
        assert_eq!(places("lo,eth"), [Some(1), Some(1), Some(0)]);
        assert_eq!(places("=eth1,eth0"), [Some(1), None, None]);
        assert_eq!(places("^eth1"), [Some(0), None, Some(0)]);
        assert_eq!(places("^=eth1,lo"), [Some(0), Some(0), None]);
        assert!(["", "^", "=", "a,,b"].iter().all(|text| Interfaces::parse(text, "").is_none()));
    }

    #[test]
    fn ports_are_listed_in_order_or_refused() {
        let ports = |text| Ports::parse(text).map(|ports| ports.iter().collect::<Vec<_>>());
        assert_eq!(ports("65535, 7 - 9,3"), Some(vec![3, 7, 8, 9, 65535]));
        for text in ["", "0", "65536", "+5", "9-7", "1-5,5", "1,,2", "1-2-3"] {
            assert_eq!(ports(text), None, "{text}");
        }
    }
}
